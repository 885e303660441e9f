"""Brings every spelling of a number to E.164. What is no whole number, such as an extension, stays as it is.

A SIP or tel address is first reduced to the number in it, and any clutter is taken off. Then `dial_strings` reads it.
With no region, a subscriber only loses its address, and a peer is read by the commonest exit codes.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from dialwatch_core.calls import Texts, pack_peers
from dialwatch_core.numbers.addresses import unwrap_plain_addresses
from dialwatch_core.numbers.clutter import uncluttered
from dialwatch_core.numbers.destinations import OWN_COUNTRY
from dialwatch_core.numbers.dial_strings import respell_all
from dialwatch_core.numbers.dialling import MOST_DIALLED
from dialwatch_core.numbers.plan import NumberPlan

_GROWTH = 8  # the most that a text can gain: a `+`, a country code and an area code


def normalise_peers(plan: NumberPlan, peers: Texts) -> Texts:
    """The numbers that were dialled, or that called."""
    return _normalise(plan, peers, dialled=True)


def normalise_subscribers(plan: NumberPlan, subscribers: Texts) -> Texts:
    """A subscriber may be any name, so fewer guesses are made than for a peer."""
    return _normalise(plan, subscribers, dialled=False)


def normalise_peer(plan: NumberPlan, peer: str) -> str:
    return _normalise_one(plan, peer, dialled=True).data.tobytes().decode()


def packed_peer(plan: NumberPlan, peer: str) -> int:
    return int(pack_peers(*_normalise_one(plan, peer, dialled=True))[0])


def normalise_subscriber(plan: NumberPlan, subscriber: str) -> str:
    return _normalise_one(plan, subscriber, dialled=False).data.tobytes().decode()


def without_point_zero(texts: Texts) -> Texts:
    """A data frame writes 201 as 201.0 if any cell of its column is empty."""
    raw = texts.data.tobytes()
    if b"." not in raw or b".0" not in raw:
        return texts
    firsts, stops = texts.offsets[:-1], texts.offsets[1:]
    others = np.concatenate([[0], np.cumsum((texts.data < ord("0")) | (texts.data > ord("9")))])
    rows = np.flatnonzero(stops - firsts > 2)
    rows = rows[(texts.data[stops[rows] - 2] == ord(".")) & (texts.data[stops[rows] - 1] == ord("0"))]
    rows = rows[others[stops[rows]] - others[firsts[rows] + (texts.data[firsts[rows]] == ord("+"))] == 1]
    dropped = np.zeros(len(texts.offsets), np.int64)
    dropped[rows + 1] = 2
    return Texts(
        np.delete(texts.data, np.concatenate([stops[rows] - 2, stops[rows] - 1])), texts.offsets - dropped.cumsum()
    )


def _places_subscribers(plan: NumberPlan) -> bool:
    """With no region, only if some reading takes a number as it stands."""
    return plan.home != OWN_COUNTRY or any(plan.prefix_ends[1 : len(plan.readings) + 1].tobytes())


def _normalise(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    texts = _unwrap_addresses(plan, without_point_zero(texts), dialled)
    if not (dialled or _places_subscribers(plan)):
        return texts
    return _respelled(plan, _without_clutter(plan, texts, dialled), dialled)


def _normalise_one(plan: NumberPlan, text: str, dialled: bool) -> Texts:
    """Mere digits have nothing to be taken off, which spares the gate most of the work."""
    if text.isascii() and text.removeprefix("+").isdigit() and (dialled or plan.home != OWN_COUNTRY):
        texts = Texts(np.frombuffer(bytearray(text, "ascii"), np.uint8), np.array((0, len(text))))
        return _respelled(plan, texts, dialled)
    return _normalise(plan, Texts.of([text]), dialled)


def _without_clutter(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    numbers = uncluttered(texts, dialled)
    if numbers and not dialled:  # a subscriber may be any name, and changes only if it is a whole number
        is_whole = _are_whole_numbers(plan, list(numbers.values()))
        numbers = {row: number for (row, number), whole in zip(numbers.items(), is_whole, strict=True) if whole}
    return _replaced(texts, numbers)


def _are_whole_numbers(plan: NumberPlan, subscribers: list[str]) -> list[bool]:
    numbers = Texts.of(subscribers)
    if _places_subscribers(plan):
        numbers = _respelled(plan, numbers, dialled=False)
    return (numbers.data[numbers.offsets[:-1]] == ord("+")).tolist()


def _respelled(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    data = np.empty(len(texts.data) + _GROWTH * len(texts.offsets) + MOST_DIALLED, np.uint8)
    offsets = np.zeros(len(texts.offsets), np.int64)
    respell_all(plan, texts.data, texts.offsets, dialled, np.empty(MOST_DIALLED, np.uint8), data, offsets)
    return Texts(data[: offsets[-1]], offsets)


def _unwrap_addresses(plan: NumberPlan, texts: Texts, dialled: bool) -> Texts:
    texts, addresses = unwrap_plain_addresses(texts, dialled)
    if not addresses:
        return texts
    numbers = {row: address.number for row, address in addresses.items()}
    if not dialled:
        # 201 at one host and 201 at another are two lines, so a subscriber loses its host only if it is a whole number.
        for row, is_whole in zip(addresses, _are_whole_numbers(plan, list(numbers.values())), strict=True):
            if not is_whole:
                numbers[row] = addresses[row].without_parameters
    return _replaced(texts, numbers)


def _replaced(texts: Texts, by_row: Mapping[int, str]) -> Texts:
    if not by_row:
        return texts
    raw = texts.data.tobytes()
    pieces = [raw[first:stop] for first, stop in pairwise(texts.offsets.tolist())]
    for row, text in by_row.items():
        pieces[row] = text.encode()
    return Texts(np.frombuffer(bytearray().join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)]))
