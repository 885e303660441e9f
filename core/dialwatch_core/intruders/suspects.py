"""Number prefixes that matter until some time: suspect ranges, and the operator's listed prefixes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dialwatch_core.calls import OPAQUE, Texts, pack_peers
from dialwatch_core.jit import by_reference, no_alloc, wide


@by_reference
class Suspects(NamedTuple):
    prefixes: np.ndarray  # packed like peers, ascending
    until_ms: np.ndarray

    @classmethod
    def of(cls, until_ms_by_prefix: Mapping[str, int]) -> Suspects:
        prefixes = pack_peers(*Texts.of(list(until_ms_by_prefix))).astype(np.int64)
        order = np.argsort(prefixes)
        return cls(prefixes[order], np.array(list(until_ms_by_prefix.values()), np.int64)[order])


@no_alloc
def is_among(suspects: Suspects, peer: np.uint64, at_ms: int) -> bool:
    """Whether the number begins with one of the prefixes that still hold."""
    if len(suspects.prefixes) == 0 or peer >= OPAQUE:
        return False
    prefix = wide(peer)
    while prefix > 9:
        low = 0
        high = len(suspects.prefixes)
        while low < high:
            middle = (low + high) >> 1
            if suspects.prefixes[middle] < prefix:
                low = middle + 1
            else:
                high = middle
        if low < len(suspects.prefixes) and suspects.prefixes[low] == prefix and at_ms < suspects.until_ms[low]:
            return True
        prefix //= 10
    return False
