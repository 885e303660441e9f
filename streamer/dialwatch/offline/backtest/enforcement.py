"""What the gate would have refused. Past calls are put to the live `Gate`, as of their starts.

A call that is refused costs nothing, so it can bring on no block. The engine therefore runs a second time, on what
would have got through. What a profile refuses needs no engine, and is found first.

The gate is asked only about calls that it might refuse: those that columns show to be outside a profile or in a burst,
and the high-cost ones of lines and accounts that cross a limit. The first run tells which do, and on what days. If the
second has any other crossing, it is run again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dialwatch.blocks.automatic import AUTHOR, Blocker
from dialwatch.blocks.gate import Gate, Question
from dialwatch.blocks.table import BlockTable
from dialwatch.offline.backtest.bookkeeping import account_keys
from dialwatch.offline.backtest.trial import Trial
from dialwatch.offline.replay import Replay, known_at
from dialwatch.records.files import CallFile
from dialwatch.settings import Settings
from dialwatch.storage.blocks import Block, Lift, Release
from dialwatch_core.calls import DAY, END, IN, MINUTE, OPAQUE, UNRATED, Calls, peer_text
from dialwatch_core.incidents.incident import Crossing
from dialwatch_core.learning.labels import Label
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.policy.policy import Policy
from dialwatch_core.windows.windows import subscriber_key

DECLINED = 603

Batches = Callable[[], Iterable[Calls]]  # in order of end, anew each time
Watched = dict[tuple[str, str], set[int]]  # the days on which each line or account may cross a limit

_PACED = np.dtype([("place", "i8"), ("key", "u8"), ("start_ms", "i8"), ("most", "i8")])


class PastCall(NamedTuple):
    line: str
    account: str
    peer: int  # packed
    start_ms: int
    end_ms: int
    cost: float
    ident: int

    @property
    def question(self) -> Question:
        """Of a peer that is no number, only a hash is left."""
        peer = peer_text(self.peer) if self.peer < OPAQUE else None
        name = f"{self.ident} {self.start_ms}" if self.ident else ""
        return Question(self.line, peer or "", self.account, id=name)


class Refusal(NamedTuple):
    call: PastCall
    why: str  # "block", or a profile's breach
    block: Block | None = None


class PastBlocks(BlockTable):
    """It knows the future, so a block holds only between its making and its end."""

    def is_live(self, block: Block, at_ms: int) -> bool:
        return block.made_ms < at_ms < self.end_ms(block)

    def end_ms(self, block: Block) -> int:
        return lift.at_ms if (lift := self.lifts.get(block.id)) else block.until_ms


class Enforcement:
    """A block that `report_only` would only list counts as made, since the question is what it would do."""

    def __init__(
        self,
        settings: Settings,
        trial: Trial,
        batches: Batches,
        new_replay: Callable[[], Replay],
        as_played: Callable[[Iterable[Calls]], Iterable[Calls]] = iter,
    ) -> None:
        """`as_played` adds the events that the trial's calls had."""
        self.table = PastBlocks()
        self.spared: list[Crossing] = []  # by the cap
        self.refusals: list[Refusal] = []
        self.cuts: list[Refusal] = []  # of calls that were up when their blocks came
        self._settings = settings
        self._trial = trial
        self._tariff = trial.replay.engine.tariff
        self._gate = Gate(settings)
        self._gate.use(self._tariff)
        self._gate.table = self.table
        self._cleared: dict[str, list[Label]] = defaultdict(list)
        for label in sorted(trial.verdicts, key=lambda label: known_at(label, trial.until)):
            if not label.fraud and not label.withdrawn:
                self._cleared[label.subscriber].append(label)

        def ended() -> Iterator[Calls]:
            return (calls[calls.ends <= trial.until] for calls in batches())

        self._gate.policy = trial.replay.engine.policy
        by_policy = _refused_by_policy(self._gate, self._tariff, ended)
        self._gate.policy = Policy()
        watched: Watched = {}
        for crossing in trial.crossings:
            subject = ("account", crossing.account) if crossing.account else ("line", crossing.subscriber)
            _watch(watched, subject, crossing.at_ms)
        with CallFile(_as_attempts(ended(), by_policy) if watched or by_policy else ()) as passed:
            while len(passed):
                self._run(new_replay(), as_played(passed.batches()), watched)
                if not sum(_watch(watched, one.scope.subject, one.made_ms) for one in self.table.blocks.values()):
                    break
        self.refusals = _once_each([*by_policy.values(), *self.refusals])

    def _run(self, replay: Replay, batches: Iterable[Calls], watched: Watched) -> None:
        trial = self._trial
        blocker = Blocker(self._settings.actions)
        self.table = self._gate.table = PastBlocks()
        self.spared, self.refusals = [], []
        allowed: list[PastCall] = []
        replay.on_crossing = lambda crossing: self._block(blocker, crossing)
        gated = (part for calls in batches for part in self._gated(replay, calls, watched, allowed))
        replay.run(gated, trial.until, replay.verdicts(trial.verdicts, trial.until))
        self.cuts = _once_each(filter(None, map(self._cut, allowed)))

    def _gated(self, replay: Replay, calls: Calls, watched: Watched, allowed: list[PastCall]) -> Iterator[Calls]:
        """The batch in parts, without the refused calls. Before a question, the engine has all that had ended."""
        ends = calls.ends
        passes = np.ones(len(calls), bool)
        done = 0
        is_asked = _are_of(calls, watched) & (calls.rows["direction"] != IN) & (calls.rows["sip_code"] != DECLINED)
        rows = np.flatnonzero(is_asked)
        for row, call in zip(rows.tolist(), _past_calls(calls[rows], self._tariff), strict=True):
            if not self._gate.is_high_cost(call.line, call.peer, call.start_ms):
                continue
            is_event = calls.rows["event"][row] != END
            block = self._gate.decide(call.question, call.start_ms).block
            if block is None and _may_have_crossed(watched, call, int(ends[done - 1]) - 1 if done else 0):
                yield calls[done:row][passes[done:row]]
                done = row
                replay.catch_up(call.start_ms if is_event else None)
                block = self._gate.decide(call.question, call.start_ms).block
            passes[row] = block is None
            if block and not is_event:
                self.refusals.append(Refusal(call, "block", block))
            elif not is_event:
                allowed.append(call)
        yield calls[done:][passes[done:]]

    def _block(self, blocker: Blocker, crossing: Crossing) -> None:
        blocker.drop_old(crossing.at_ms)
        outcome, block = blocker.block(crossing, crossing.at_ms)
        if outcome == "capped":
            self.spared.append(crossing)
        if block is None:
            return
        self.table.apply(f"block/{block.id}", block)
        for label in self._cleared[crossing.subscriber]:
            known_ms = known_at(label, self._trial.until)
            release = Release(subscriber_key(label.subscriber), "verdict", self._trial.moment_of(label))
            if block.made_ms <= known_ms < block.until_ms and blocker.made[block.id] in blocker.release(release):
                return self.table.apply(f"lift/{block.id}", Lift(known_ms, AUTHOR, "verdict"))

    def _cut(self, call: PastCall) -> Refusal | None:
        blocks = (*self.table.of("line", call.line), *self.table.of("account", call.account))
        for made_ms in sorted(block.made_ms for block in blocks if call.start_ms <= block.made_ms < call.end_ms):
            if block := self._gate.decide(call.question, made_ms + 1).block:
                return Refusal(call, "block", block)
        return None


def _watch(watched: Watched, subject: tuple[str, str], at_ms: int) -> bool:
    """Add the days around a crossing, unless its own is there. Returns whether it was not."""
    days = watched.setdefault(subject, set())
    is_new = at_ms // DAY not in days
    days.update(range(at_ms // DAY - 1, at_ms // DAY + 3) if is_new else ())
    return is_new


def _may_have_crossed(watched: Watched, call: PastCall, since_ms: int) -> bool:
    """Between then and the call's start."""
    days = (*watched.get(("line", call.line), ()), *watched.get(("account", call.account), ()))
    return since_ms < call.start_ms and any(since_ms // DAY <= day <= call.start_ms // DAY for day in days)


def _are_of(calls: Calls, subjects: Watched) -> np.ndarray:
    found = np.zeros(len(calls), bool)
    for kind, keys in (("line", calls.keys()), ("account", account_keys(calls))):
        found |= np.isin(keys, np.array([subscriber_key(name) for its, name in subjects if its == kind], np.uint64))
    return found


def _past_calls(calls: Calls, tariff: Tariff) -> Iterator[PastCall]:
    rows = calls.rows
    columns = (rows["peer"], rows["start_ms"], calls.ends, tariff.costs(calls), rows["ident"])
    return map(PastCall, calls.subscribers(), calls.accounts(), *(column.tolist() for column in columns))


def _once_each(refusals: Iterable[Refusal]) -> list[Refusal]:
    """In order of start. A record that is repeated with the same id is one call."""
    distinct = {one.call if one.call.ident else place: one for place, one in enumerate(refusals)}
    return sorted(distinct.values(), key=lambda one: one.call.start_ms)


# What profiles refuse. A call's place is its number in the file's order.


def _placed(batches: Iterable[Calls]) -> Iterator[tuple[np.ndarray, Calls]]:
    first = 0
    for calls in batches:
        yield np.arange(first, first + len(calls)), calls
        first += len(calls)


def _refused_by_policy(gate: Gate, tariff: Tariff, batches: Batches) -> dict[int, Refusal]:
    """By place."""
    policy = gate.policy
    profiles = policy.profiles.values()
    if not policy or not any(profile.blocks for profile in profiles):
        return {}
    blocks = np.array([*(profile.blocks for profile in profiles), False])  # the last is for a line with none
    most = np.array([*(profile.calls_a_minute or 0 for profile in profiles), 0])
    doubtful, paced = [np.empty(0, np.int64)], [np.empty(0, _PACED)]
    for places, calls in _placed(batches()):
        its = policy.places_for(calls)
        is_checked = blocks[its] & (calls.rows["direction"] != IN) & (calls.rows["event"] == END)
        doubtful.append(places[is_checked & (policy.breaches(calls, its) > 0)])
        rows = np.rec.fromarrays([places, calls.keys(), calls.rows["start_ms"], most[its]], _PACED)
        paced.append(np.asarray(rows)[is_checked & (most[its] > 0)])
    asked = np.union1d(np.concatenate(doubtful), _in_bursts(np.concatenate(paced)))

    found: list[tuple[int, PastCall]] = []
    for places, calls in _placed(batches()):
        is_asked = np.isin(places, asked)
        found += zip(places[is_asked].tolist(), _past_calls(calls[is_asked], tariff), strict=True)
    found.sort(key=lambda one: one[1].start_ms)
    breaches = ((place, call, gate.decide(call.question, call.start_ms).breach) for place, call in found)
    return {place: Refusal(call, breach) for place, call, breach in breaches if breach}


def _in_bursts(calls: np.ndarray) -> np.ndarray:
    """The places of the calls in each minute that has more than its line may begin."""
    if not len(calls):
        return calls["place"]
    calls = calls[np.lexsort((calls["start_ms"], calls["key"]))]
    gaps_ms = np.where(calls["key"][1:] == calls["key"][:-1], np.diff(calls["start_ms"]), MINUTE)
    times_ms = np.r_[0, np.minimum(gaps_ms, MINUTE)].cumsum()
    firsts = times_ms.searchsorted(times_ms - MINUTE, "right")
    lasts = np.flatnonzero(np.arange(len(calls)) - firsts >= calls["most"])
    depth = np.bincount(firsts[lasts], minlength=len(calls) + 1) - np.bincount(lasts + 1, minlength=len(calls) + 1)
    return calls["place"][depth.cumsum()[:-1] > 0]


def _as_attempts(batches: Iterable[Calls], refused: dict[int, Refusal]) -> Iterator[Calls]:
    """A refused call is recorded as declined, and has neither a start nor an answer."""
    places_refused = np.fromiter(refused, np.int64)
    names = [subscriber_key(one.call.line) ^ one.call.ident for one in refused.values() if one.call.ident]
    for places, calls in _placed(batches):
        rows = calls.rows.copy()
        is_refused = np.isin(places, places_refused)
        for field, value in (("duration_ms", 0), ("cost", UNRATED), ("sip_code", DECLINED)):
            rows[field][is_refused] = value
        is_its_event = (rows["event"] != END) & np.isin(calls.keys() ^ rows["ident"], np.array(names, np.uint64))
        yield Calls(rows, calls.names)[~is_its_event]
