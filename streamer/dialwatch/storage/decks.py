"""How a rate deck is stored."""

from __future__ import annotations

import msgspec
import numpy as np

from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch_core.calls import MAX_DIGITS
from dialwatch_core.numbers.prices import OPTIONAL_TERMS, RATE
from dialwatch_core.numbers.tariff import Tariff

_MOST = {"prefix": 3 * 10**MAX_DIGITS, "rate": 1e100, "connect_fee": 1e100, "least_cost": 1e100}


class Publication(msgspec.Struct, frozen=True):
    """One sending of a deck to the rates topic."""

    id: str
    chunks: int
    checksum: str
    file_name: str
    prefixes: int
    at_ms: int


class _Deck(msgspec.Struct):
    columns: dict[str, np.ndarray]  # by the field names of RATE
    names: list[str]


def pack_deck(tariff: Tariff) -> bytes:
    rows = tariff.prices.rows
    stored = [field for field in RATE.names or () if field not in OPTIONAL_TERMS or rows[field].any()]
    return pack("deck", _Deck({field: rows[field] for field in stored}, list(tariff.names)))


def unpack_deck(data: bytes, region: str | None) -> Tariff:
    deck = unpack("deck", data, _Deck)
    try:
        rows = _rows_of(deck)
    except (KeyError, AttributeError, ValueError) as error:
        raise Damaged(f"the deck is not valid: {error}") from None
    return Tariff.of(region, rows, deck.names)


def _rows_of(deck: _Deck) -> np.ndarray:
    """Kernels trust their input, so every bound is checked here."""
    rows = np.zeros(deck.columns["prefix"].size, RATE)
    for field in RATE.names or ():
        values = deck.columns.get(field, rows[field]) if field in OPTIONAL_TERMS else deck.columns[field]
        if values.dtype != RATE[field] or values.shape != rows.shape:
            raise ValueError(f"its {field} has another type or length")
        if field != "effective_ms" and not np.all((values >= 0) & (values < _MOST.get(field, np.inf))):
            raise ValueError(f"a row's {field} is out of range")
        rows[field] = values
    leading_digits = {str(prefix)[0] for prefix in rows["prefix"].tolist()}
    if leading_digits - {"2"} or np.any(rows["name"] >= len(deck.names)):
        raise ValueError("a row's prefix or name is out of range")
    return rows
