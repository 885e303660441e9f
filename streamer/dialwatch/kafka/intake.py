"""From a partition's messages to calls. Live traffic and a restore's replay pass through the same rules.

A call that dialwatch has converted from a switch's format is plain JSON that begins with a mark. Records without it are
read as the settings say, so that a rekeyed topic stays readable from before its calls were converted.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, pairwise
from operator import itemgetter

import numpy as np
from confluent_kafka import Message

from dialwatch.records.dialect import Dialect
from dialwatch.records.messages import CallDecoder, Decoded, Reject
from dialwatch.records.rules import Message as Value
from dialwatch.records.times import now_ms
from dialwatch.settings import Settings
from dialwatch_core.calls import MINUTE, Calls, Texts
from dialwatch_core.jit import no_alloc
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_subscribers

MISKEYED = "miskeyed"
_ADVICE = "the key is not the subscriber, so its calls could be split over partitions: set rekey = true"

_MARK = b'{"dialwatch":1,'  # the number is the version of the format


def timestamps_of(messages: list[Message]) -> np.ndarray:
    return np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, len(messages))


def clock_ms() -> int:
    """The end of this minute. It is coarse so that a checkpoint can keep each reading by which calls were rejected."""
    return -(-now_ms() // MINUTE) * MINUTE


def received_ms(timestamps: np.ndarray, clock: int | np.ndarray | None = None) -> np.ndarray:
    """No record was written after it was read. A producer sets the timestamp, and may be as wrong as its calls."""
    clock = clock_ms() if clock is None else clock
    return np.where(timestamps > 0, np.minimum(timestamps, clock), clock)


def clock_then(messages: list[Message], readings: list[tuple[int, int]]) -> np.ndarray | None:
    """For a replay, which must reject the same calls however late it is. `readings` are a checkpoint's `clocks`."""
    if not readings:
        return None
    stops, clocks = np.array(readings).T
    return np.append(clocks, clock_ms())[stops.searchsorted(list(map(Message.offset, messages)), "right")]


def decode(
    decoder: CallDecoder, messages: list[Message], keyed: bool, clock: int | np.ndarray | None = None
) -> Decoded:
    """With `keyed`, a call whose key is not its subscriber is rejected too."""
    decoded = decoder.decode(list(map(Message.value, messages)), received_ms(timestamps_of(messages), clock))
    calls = decoded.calls
    index = decoded.index
    rejects = decoded.rejects
    if not keyed:
        return decoded
    keys = list(map(Message.key, messages if len(calls) == len(messages) else [messages[i] for i in index]))
    right = keys_match(calls, keys)
    if not right.all():
        right = keys_match(calls, _respelled(keys, decoder.dialect.plan))
    if right.all():
        return decoded
    wrong = [Reject(i, MISKEYED, _ADVICE) for i in compress(index.tolist(), ~right)]
    return Decoded(calls[right], index[right], sorted([*rejects, *wrong]))


class ErasedLines:
    """When each subscriber was erased. Its calls from before then never count, however often they are read or sent."""

    def __init__(self) -> None:
        self._at_ms: dict[int, int] = {}  # by the subscriber's key
        self._keys = np.zeros(0, np.uint64)

    def add(self, key: int, at_ms: int) -> None:
        self._at_ms[key] = max(at_ms, self._at_ms.get(key, 0))

    def covers(self, key: int, at_ms: int) -> bool:
        return key in self._at_ms and at_ms <= self._at_ms[key]

    def remove_from(self, decoded: Decoded, messages: list[Message]) -> tuple[Decoded, int]:
        """The other calls, and how many are left out: those that had ended, or had been sent, before an erasure."""
        if not self._at_ms:
            return decoded, 0
        if len(self._keys) < len(self._at_ms):
            self._keys = np.sort(np.array(list(self._at_ms), np.uint64))
        keys = decoded.calls.keys()
        (rows,) = (self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys).nonzero()
        if not len(rows):
            return decoded, 0
        sent_ms = timestamps_of([messages[i] for i in decoded.index[rows].tolist()])
        ends_ms = decoded.calls.ends[rows]
        known_ms = np.where(sent_ms > 0, np.minimum(sent_ms, ends_ms), ends_ms)
        kept = np.ones(len(keys), bool)
        kept[rows] = known_ms > np.array(list(map(self._at_ms.get, keys[rows].tolist())))
        return Decoded(decoded.calls[kept], decoded.index[kept], decoded.rejects), int(np.count_nonzero(~kept))


def _respelled(keys: list[bytes | None], plan: NumberPlan) -> list[bytes | None]:
    """A producer may key a call by the subscriber as its switch spells it."""
    texts = Texts.of([(key or b"").decode(errors="replace") for key in keys])
    data, offsets = normalise_subscribers(plan, texts)
    spelled = data.tobytes()
    return [spelled[first:stop] for first, stop in pairwise(offsets.tolist())]


def keys_match(calls: Calls, keys: list[bytes | None]) -> np.ndarray:
    with suppress(TypeError):  # from a missing key
        if _are_names(calls.rows, calls.names, np.frombuffer(b"\xff".join([*keys, b""]), np.uint8)):  # type: ignore[list-item]
            return np.ones(len(keys), bool)
    return np.array([key == name.encode() for key, name in zip(keys, calls.subscribers(), strict=True)], bool)


@no_alloc
def _are_names(rows: np.ndarray, names: np.ndarray, keys: np.ndarray) -> bool:
    """Whether `keys` is every name followed by 0xFF, a byte that UTF-8 lacks."""
    at = 0
    same = True
    for row in rows:
        size = row["name_size"]
        if at + size >= len(keys) or keys[at + size] != 0xFF:
            return False
        for j in range(size):
            same &= names[np.uint64(row["name_at"] + j)] == keys[np.uint64(at + j)]
        at += size + 1
    return same and at == len(keys)


def marked(plain_call: bytes) -> bytes:
    return _MARK + plain_call.lstrip().removeprefix(b"{")


def decoder_for(settings: Settings) -> CallDecoder:
    """For the topic of calls that are keyed by subscriber."""
    return _MixedDecoder(settings.dialect) if settings.converts else CallDecoder(settings.dialect)


class _MixedDecoder(CallDecoder):
    def __init__(self, dialect: Dialect) -> None:
        plain = dialect.as_plain()
        super().__init__(plain)
        can_be_json = not dialect.switch or dialect.switch.json
        self._unmarked = CallDecoder(dialect if can_be_json else plain)

    def decode(self, values: Sequence[Value], timestamps: np.ndarray) -> Decoded:
        has_mark = np.array([isinstance(value, bytes) and value.startswith(_MARK) for value in values], bool)
        if has_mark.all():
            return super().decode(values, timestamps)
        if not has_mark.any():
            return self._unmarked.decode(values, timestamps)
        rows = []
        names = np.zeros(0, np.uint8)
        indexes = []
        rejects = []
        for decode, chosen in (
            (super().decode, np.flatnonzero(has_mark)),
            (self._unmarked.decode, np.flatnonzero(~has_mark)),
        ):
            part = decode([values[i] for i in chosen.tolist()], timestamps[chosen])
            part.calls.rows["name_at"] += len(names)
            part.calls.rows["account_at"] += len(names)
            rows.append(part.calls.rows)
            names = np.concatenate([names, part.calls.names])
            indexes.append(chosen[part.index])
            rejects += [reject._replace(index=int(chosen[reject.index])) for reject in part.rejects]
        index = np.concatenate(indexes)
        order = np.argsort(index)
        return Decoded(Calls(np.concatenate(rows, dtype=rows[0].dtype), names)[order], index[order], sorted(rejects))
