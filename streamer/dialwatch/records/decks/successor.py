"""Whether a deck can be meant as the successor of the live one."""

import numpy as np

from dialwatch.errors import UserError
from dialwatch.records.decks.cells import country_code_of
from dialwatch_core.numbers.tariff import Tariff

MOST_TIMES = 4  # by which most prices may rise or fall at once
FEWEST_COMPARED = 3  # prefixes
MOST_LOST = 0.05  # of the prefixes


def check_successor(new: Tariff, live: Tariff, name: str) -> None:
    """Raises UserError for a deck that seems to be in another currency, or cut short."""
    if live.is_money and (doubt := _other_currency(new, live) or _cut_short(new, live)):
        raise UserError(f"{name}: {doubt}. If it is right, publish it with `dialwatch rates FILE --force`")


def _other_currency(new: Tariff, live: Tariff) -> str | None:
    paid = [deck.prices.rows[deck.prices.rows["rate"] > 0] for deck in (new, live)]
    _, in_new, in_live = np.intersect1d(paid[0]["prefix"], paid[1]["prefix"], return_indices=True)
    if len(in_live) >= min(FEWEST_COMPARED, max(map(len, paid))) > 0:
        times = float(np.median(paid[0]["rate"][in_new] / paid[1]["rate"][in_live]))
    elif min(len(_countries(new)), len(_countries(live))) >= FEWEST_COMPARED:  # as from another carrier
        times = new.prices.scale / live.prices.scale
    else:
        return None
    if 1 / MOST_TIMES < times < MOST_TIMES:
        return None
    return f"its prices are about {times:,.3g} times those of the live deck, as if in another currency"


def _cut_short(new: Tariff, live: Tariff) -> str | None:
    prefixes, before = (np.unique(deck.prices.rows["prefix"]) for deck in (new, live))
    if len(prefixes) >= len(before):
        return None
    if len(prefixes) < (1 - MOST_LOST) * len(before) or _countries(live) - _countries(new):
        return f"it has {len(prefixes):,} prefixes and the live deck {len(before):,}, as if it were cut short"
    return None


def _countries(deck: Tariff) -> set[str]:
    return set(map(country_code_of, {str(prefix)[1:4] for prefix in deck.prices.rows["prefix"].tolist()}))
