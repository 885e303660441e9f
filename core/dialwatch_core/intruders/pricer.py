"""A partition's present prices, suspects and claims, and a line's costly calls under them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from dialwatch_core.calls import MINUTE, NEVER_MS
from dialwatch_core.intruders.assessment import NONE_UP
from dialwatch_core.intruders.claims import Claims
from dialwatch_core.intruders.pricing import PRICED, Pricing, list_calls, list_up, oldest_kept
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.intruders.wholesale import Wholesale, sort_of
from dialwatch_core.jit import no_alloc
from dialwatch_core.numbers.prefixes import spellings_of_prefix
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.windows.channels import end_of
from dialwatch_core.windows.store import Store
from dialwatch_core.windows.windows import Windows


def listed_ranges(prefixes: Sequence[str], region: str | None) -> Suspects:
    """The prefixes that the operator listed, in each spelling that the region has for them."""
    if region:
        prefixes = [spelling for prefix in prefixes for spelling in spellings_of_prefix(region, prefix)]
    return Suspects.of(dict.fromkeys(prefixes, NEVER_MS))


def _none_in_progress(slot: int, as_of_ms: int) -> np.ndarray:
    return NONE_UP


@no_alloc
def _oldest_end(store: Store, slot: int) -> int:
    oldest = oldest_kept(store, slot)
    return end_of(store.calls[oldest]) if oldest < store.lines[slot]["base"] + store.lines[slot]["size"] else 0


class Pricer:
    def __init__(self, windows: Windows, tariff: Tariff, listed: Sequence[str]) -> None:
        self.windows = windows
        self.tariff = tariff
        self.suspects = Suspects.of({})
        self.claims = Claims.empty()
        self.wholesale = Wholesale.empty()
        self.calls_so_far: Callable[[int, int], np.ndarray] = _none_in_progress  # rows of UP
        self._listed = listed_ranges(listed, windows.shape.region)

    @property
    def pricing(self) -> Pricing:
        return Pricing(self.tariff.plan, self.tariff.prices, self._listed, self.suspects, self.claims, self.wholesale)

    @property
    def scale(self) -> float:
        return self.tariff.prices.scale

    def costly_calls(self, slot: int, since_ms: int = 0, every: bool = False) -> np.ndarray:
        """Rows of PRICED: the calls that ended from about then on, in order of end, and then those that are up."""
        if since_ms == NEVER_MS:
            return np.zeros(0, PRICED)
        store = self.windows.opened([slot])
        up = self.calls_so_far(slot, NEVER_MS)
        base, size = int(store.lines[slot]["base"]), int(store.lines[slot]["size"])
        earlier = (
            bisect_left(store.calls["minute"], since_ms // MINUTE - 1, base, base + size) - base if since_ms else 0
        )
        calls = np.zeros(size - earlier + len(up), PRICED)
        count = list_calls(store, slot, self.pricing, since_ms, every, calls)
        if len(up):
            count += list_up(store, slot, self.pricing, up, calls[count:])
        return calls[:count]

    def sort_of(self, slot: int) -> int:
        return sort_of(self.windows.opened([slot]), slot, self.wholesale)

    def began_ms(self, slot: int) -> int:
        """The end of the line's oldest retained call, or else its present. Calls in progress move no watermark."""
        if oldest_ms := int(_oldest_end(self.windows.opened([slot]), slot)):
            return oldest_ms
        return int(self.calls_so_far(slot, NEVER_MS)["start_ms"].max(initial=self.windows.now_ms(slot)))

    def names_of(self, slot: int, peers: np.ndarray) -> list[str]:
        return self.tariff.names_of(peers, int(self.windows.store.lines[slot]["country"]))
