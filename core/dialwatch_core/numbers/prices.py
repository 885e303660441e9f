"""What a call costs: the rate deck's longest matching prefix, or else a relative price.

A prefix is a range of numbers once all are padded to one width: +44 is 4400...0 up to 4500...0. Such ranges nest and
never cross. The rows are sorted by where they begin, so the last row that begins at or before a number is its longest
match or lies inside that match. Each row names the row to try next: the earlier price of its own prefix, or else the
latest price of the prefix around it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import MAX_DIGITS, SECOND
from dialwatch_core.jit import by_reference, inline, wide
from dialwatch_core.numbers.destinations import DESTINATIONS, FIRST_REAL, OWN_COUNTRY
from dialwatch_core.numbers.kinds import POWERS, Number
from dialwatch_core.numbers.plan import EMERGENCY, INTERNAL, PREMIUM
from dialwatch_core.numbers.relative import HOME_RATE, PREMIUM_RATE, rates_abroad

ALWAYS_MS = -(2**62)
NO_ROW = -1
LEAST_UNRATED = 0.06  # a minute at home, in relative units, from which no call is believed to be free
# One row of a deck.
RATE = np.dtype(
    [
        ("prefix", "<i8"),  # E.164 digits, packed like a peer
        ("effective_ms", "<i8"),  # or ALWAYS_MS
        ("rate", "<f8"),  # the price of a minute
        ("connect_fee", "<f8"),
        ("first_s", "<i4"),  # the least that is billed, then the step; 0 bills the exact time
        ("step_s", "<i4"),
        ("included_s", "<i4"),  # what the connect fee pays for
        ("grace_ms", "<i4"),  # a call that is no longer is free
        ("least_cost", "<f8"),
        ("until_ms", "<i8"),  # when the price ends, or 0
        ("name", "<i4"),  # an index into the deck's names
    ]
)
OPTIONAL_TERMS = ("grace_ms", "least_cost", "until_ms")  # are 0 in most decks, and are then not stored
_REACH = np.dtype([("stop", "<i8"), ("next_row", "<i4"), ("digits", "<i4")])
_INDEXED_DIGITS = 4
_INDEX_STEP = 10 ** (MAX_DIGITS - _INDEXED_DIGITS)
_SHORTEST_BARE_E164 = 11
_PLUS_ONE = 21  # packed
# A price for all of +1 is that of the USA and Canada. The code's other countries cost many times as much.
_HAS_ITS_OWN_PRICE = np.array([code == 1 and region not in ("US", "CA") for code, region in DESTINATIONS])


@by_reference
class Prices(NamedTuple):
    rows: np.ndarray  # RATE, by start, length and effective time
    starts: np.ndarray  # where each row's range of padded numbers begins
    reaches: np.ndarray  # _REACH
    directory: np.ndarray  # by a number's first four digits, how many rows begin before them
    rates_abroad: np.ndarray  # relative, by destination
    scale: float  # money for each relative unit

    @classmethod
    def of(cls, rows: np.ndarray) -> Prices:
        """From rows of RATE in any order. With none, all prices are relative."""
        digits = np.searchsorted(POWERS, rows["prefix"], side="right") - 1
        widths = POWERS[MAX_DIGITS - digits]
        starts = (rows["prefix"] - 2 * POWERS[digits]) * widths
        order = np.lexsort((rows["effective_ms"], digits, starts))
        rows = rows[order]
        starts = starts[order]
        reaches = np.zeros(len(rows), _REACH)
        reaches["stop"] = starts + widths[order]
        reaches["digits"] = digits[order]
        reaches["next_row"] = _next_rows(starts.tolist(), reaches["stop"].tolist())
        directory = np.searchsorted(starts, np.arange(10**_INDEXED_DIGITS + 1) * _INDEX_STEP).astype(np.int32)
        relative = rates_abroad()
        return cls(rows, starts, reaches, directory, relative, _scale(rows["rate"], starts, relative))


def _next_rows(starts: list[int], stops: list[int]) -> list[int]:
    next_rows: list[int] = []
    for row, start in enumerate(starts):
        around = row - 1
        while around != NO_ROW and stops[around] <= start:
            around = next_rows[around]
        next_rows.append(around)
    return next_rows


def _scale(rates: np.ndarray, starts: np.ndarray, relative: np.ndarray) -> float:
    """The median, over countries, of the deck's median price over the relative one. A deck can be in any currency."""
    ratios = []
    for destination, (code, _) in enumerate(DESTINATIONS[FIRST_REAL:], FIRST_REAL):
        if code != DESTINATIONS[destination - 1].calling_code:
            width = 10 ** (MAX_DIGITS - len(str(code)))
            first, stop = np.searchsorted(starts, [code * width, (code + 1) * width])
            paid = rates[first:stop][rates[first:stop] > 0]
            if len(paid):
                ratios.append(np.median(paid) / relative[destination])
    return float(np.median(ratios)) if ratios else 1.0


@inline
def rate_of(prices: Prices, number: Number, start_ms: int) -> float:
    """The price of a minute."""
    row = row_of(prices, number, start_ms)
    return _relative_rate(prices, number) if row == NO_ROW else prices.rows[row]["rate"]


@inline
def cost_of(prices: Prices, number: Number, start_ms: int, duration_ms: int) -> float:
    """The connect fee, and the price of the billed time. An unanswered attempt costs nothing."""
    if duration_ms <= 0:
        return 0.0
    row = row_of(prices, number, start_ms)
    if row == NO_ROW:
        return _relative_rate(prices, number) * duration_ms / (60 * SECOND)
    terms = prices.rows[row]
    if duration_ms <= terms["grace_ms"]:
        return 0.0
    billed_s = max(duration_ms / SECOND - terms["included_s"], 0.0)
    if 0 < billed_s <= terms["first_s"]:
        billed_s = terms["first_s"]
    elif billed_s and terms["step_s"]:
        billed_s = terms["first_s"] + np.ceil((billed_s - terms["first_s"]) / terms["step_s"]) * terms["step_s"]
    return max(terms["connect_fee"] + terms["rate"] * billed_s / 60, terms["least_cost"])


@inline
def is_rated(prices: Prices, number: Number, start_ms: int, cost: float) -> bool:
    """Whether the switch's own cost counts. Many write 0 for a call that they did not rate, which would hide a raid."""
    if cost != 0:
        return cost > 0
    is_high_cost = number.abroad or number.kind == PREMIUM
    return not (is_high_cost or rate_of(prices, number, start_ms) >= LEAST_UNRATED * prices.scale)


@inline
def _relative_rate(prices: Prices, number: Number) -> float:
    if number.kind == INTERNAL or number.kind == EMERGENCY:
        return 0.0
    if number.kind == PREMIUM:
        return prices.scale * PREMIUM_RATE
    return prices.scale * (prices.rates_abroad[number.destination] if number.abroad else HOME_RATE)


@inline
def row_of(prices: Prices, number: Number, start_ms: int) -> int:
    """The longest prefix in effect. For a call from before all that match, the longest at its earliest price."""
    if len(prices.rows) == 0 or number.kind == INTERNAL or number.kind == EMERGENCY:
        return NO_ROW
    packed = wide(number.peer)
    digits = MAX_DIGITS
    while packed < POWERS[digits]:
        digits -= 1
    has_plus = packed >= 2 * POWERS[digits]
    # With no region, long digits with no `+` may well be E.164, as wholesale switches write it.
    may_be_bare = number.destination == OWN_COUNTRY and digits >= _SHORTEST_BARE_E164
    if not (has_plus or may_be_bare):
        return NO_ROW
    padded = (packed - (2 if has_plus else 1) * POWERS[digits]) * POWERS[MAX_DIGITS - digits]

    low = wide(prices.directory[padded // _INDEX_STEP])
    high = wide(prices.directory[padded // _INDEX_STEP + 1])
    while low < high:
        middle = (low + high) >> 1
        if prices.starts[middle] <= padded:
            low = middle + 1
        else:
            high = middle

    row = low - 1
    earliest = wide(NO_ROW)
    while row != NO_ROW:
        reach = prices.reaches[row]
        terms = prices.rows[row]
        applies = padded < reach["stop"] and reach["digits"] <= digits and not 0 < terms["until_ms"] <= start_ms
        if terms["prefix"] == _PLUS_ONE:
            applies &= number.kind != PREMIUM and not (number.abroad and _HAS_ITS_OWN_PRICE[number.destination])
        if applies:
            if terms["effective_ms"] <= start_ms:
                return row
            if earliest == NO_ROW or prices.rows[earliest]["prefix"] == terms["prefix"]:
                earliest = row
        row = wide(reach["next_row"])
    return earliest
