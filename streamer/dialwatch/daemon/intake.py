"""From a partition's messages to calls. Live traffic and a restore's replay pass through the same rules."""

from __future__ import annotations

from itertools import compress
from operator import itemgetter

import numpy as np
from confluent_kafka import Message

from dialwatch.records.messages import CallDecoder, Decoded, Reject
from dialwatch_core.calls import Calls, Texts
from dialwatch_core.jit import kernel

MISKEYED = "miskeyed"
_ADVICE = "the key is not the subscriber, so its calls could be split over partitions: set rekey = true"


def timestamps_of(messages: list[Message]) -> np.ndarray:
    return np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, len(messages))


def decode(decoder: CallDecoder, messages: list[Message], keyed: bool) -> Decoded:
    """With `keyed`, a call whose key is not its subscriber is rejected too."""
    decoded = decoder.decode(list(map(Message.value, messages)), timestamps_of(messages))
    calls, index, rejects = decoded.calls, decoded.index, decoded.rejects
    if not keyed:
        return decoded
    keys = list(map(Message.key, messages if len(calls) == len(messages) else [messages[i] for i in index]))
    right = keys_match(calls, keys)
    if right.all():
        return decoded
    wrong = [Reject(i, MISKEYED, _ADVICE) for i in compress(index.tolist(), ~right)]
    return Decoded(calls[right], index[right], sorted([*rejects, *wrong]))


def keys_match(calls: Calls, keys: list[bytes | None]) -> np.ndarray:
    present = [key or b"" for key in keys] if None in keys else keys
    offsets = np.zeros(len(keys) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, present), np.int64, len(keys)), out=offsets[1:])  # type: ignore[arg-type]
    return _same_text(calls.rows, calls.names, Texts(np.frombuffer(b"".join(present), np.uint8), offsets))  # type: ignore[arg-type]


@kernel
def _same_text(rows: np.ndarray, names: np.ndarray, keys: Texts) -> np.ndarray:
    same = np.empty(len(rows), np.bool_)
    for i in range(len(rows)):
        at, size, key = rows[i]["name_at"], rows[i]["name_size"], keys.offsets[i]
        equal = keys.offsets[i + 1] - key == size
        for j in range(size if equal else 0):
            equal &= names[at + j] == keys.data[key + j]
        same[i] = equal
    return same
