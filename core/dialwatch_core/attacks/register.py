"""A partition's attacks. It keeps one thing true: an attack's totals are the sums of the calls that its claims own.

A call is added when the kernel counts it. When claims change, the line's retained calls are listed before and after,
and each that has changed hands is moved.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dialwatch_core.attacks import counting
from dialwatch_core.attacks.attack import Attack, Claim
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import NEVER_MS
from dialwatch_core.intruders.claims import BUCKETS, SPARED, bounds_of, first_claim
from dialwatch_core.intruders.pricer import Pricer
from dialwatch_core.windows.store import NONE
from dialwatch_core.windows.windows import subscriber_key

MOST_ENDED = 50_000
ALWAYS_RECOUNTED = 10_000  # calls of a costless attack. Beyond that, it is recounted as it grows, and at sweeps.
_NO_LEEWAY = (0, 0, 0.0, 0)


def _differs_since(attack: Attack, claims: list[Claim], until_ms: int) -> int:
    """The earliest end of a call that the attack may have won or lost, since it had those claims until then."""
    firsts_ms = [claim.first_ms for claim in (*claims, *attack.claims) if claim.scope != SPARED]
    lasts_ms = defaultdict(list)  # a claim that has only been prolonged is here twice
    for claim in set(claims) ^ set(attack.claims):
        lasts_ms[claim._replace(last_ms=0)].append(claim.last_ms)
    earliest_ms = min(firsts_ms, default=0)
    moments_ms = [min(ends) if len(ends) > 1 else max(claim.first_ms, earliest_ms) for claim, ends in lasts_ms.items()]
    if claims and until_ms != attack.until_ms:
        moments_ms.append(min(until_ms, attack.until_ms))
    return min(moments_ms, default=NEVER_MS)


def _tell_nobody(slot: int, calls: np.ndarray) -> None:
    """It is no lambda, since River's estimators are pickled."""


class Register:
    def __init__(self, pricer: Pricer) -> None:
        self.pricer = pricer
        self.windows = pricer.windows
        self._by_id: dict[str, Attack] = {}
        self._costless: dict[str, Attack] = {}
        self._by_line: dict[int, dict[int, Attack]] = {}  # by the line's key, and then by rank
        self._free_rows = list(range(len(pricer.claims.rows)))
        self._installed: dict[str, tuple[list[Claim], int]] = {}  # by id: the claims in the table, and until when
        self._changed: dict[str, Attack | None] = {}  # by id; None for one that is gone
        self._erased: list[str] = []
        self.on_taken: Callable[[int, np.ndarray], object] = _tell_nobody  # that were nobody's before
        self._unsettled: dict[str, int] = {}  # by id: from when its calls in progress, and at once, must be looked at

    def __iter__(self) -> Iterator[Attack]:
        return iter(list(self._by_id.values()))

    def costless_going_on(self) -> list[Attack]:
        return [attack for attack in self._costless.values() if attack.pace]

    def get(self, name: str) -> Attack | None:
        return self._by_id.get(name)

    def of_line(self, slot: int) -> list[Attack]:
        """Oldest first."""
        return [attack for _, attack in sorted(self._by_line.get(self._key(slot), {}).items())]

    def calls_of(self, slot: int, since_ms: int = 0) -> np.ndarray:
        """Rows of PRICED for all the calls that the line's attacks could own."""
        return self.pricer.costly_calls(slot, since_ms, any(attack.is_costless for attack in self.of_line(slot)))

    def ranks_of(self, calls: np.ndarray) -> np.ndarray:
        """For rows of PRICED from since the last change of claims: the rank of each one's attack, or NONE."""
        return np.where(calls["claim"] == NONE, NONE, self.pricer.claims.rows["rank"][calls["claim"]])

    def restore(self, attacks: Iterable[Attack]) -> None:
        for key in {self._hold(attack) for attack in attacks}:
            self._install(key)

    def drain(self) -> tuple[dict[str, Attack | None], list[str]]:
        """What has changed since the last time, by id; and the ids of the attacks that were erased."""
        for attack in filter(None, list(self._changed.values())):
            self.settle(attack)
            if not ALWAYS_RECOUNTED < attack.totals.total.calls < 1.05 * attack.totals.counted_calls:
                self.recount(attack)
        drained = self._changed, self._erased
        self._changed = {}
        self._erased = []
        return drained

    # Changes

    def begin(self, slot: int, account: str, at_ms: int) -> Attack:
        """It has no claim yet."""
        line = self.windows.store.name(slot)
        rank = max((attack.rank + 1 for attack in self.of_line(slot)), default=0)
        name = hashlib.blake2b(f"attack:{at_ms}:{rank}:{line}".encode(), digest_size=10).hexdigest()
        attack = Attack(Totals(name, line, account), rank, at_ms, until_ms=at_ms)
        self._hold(attack)
        self.note_change(attack)
        return attack

    def add(self, calls: np.ndarray) -> None:
        """Rows of PRICED that the kernel has just counted, and found owned."""
        for head in dict.fromkeys(calls["claim"].tolist()):
            attack = self._prolonged(head)
            own = calls.compress(calls["claim"] == head)
            counting.add_calls(
                attack.totals, self.pricer, self.windows.admit(attack.totals.line), own, attack.alerted_ms
            )
            self.note_change(attack, int(own["start_ms"].min()))

    def apply(self, slot: int) -> None:
        """Call this after a change to claims, or to anything else that the kernels read of the line's attacks."""
        attacks = self.of_line(slot)
        since_ms = min(_differs_since(attack, *self._installed.get(attack.id, ([], 0))) for attack in attacks)
        before = self.ranks_of(self.calls_of(slot, since_ms))
        self._install(self._key(slot))
        calls = self.calls_of(slot, since_ms)
        after = self.ranks_of(calls)
        moved = (before != after) & (calls["up"] == 0)
        if (taken := moved & (before == NONE)).any():
            self.on_taken(slot, calls[taken])
        touched = [attack for attack in attacks if ((before == attack.rank) != (after == attack.rank)).any()]
        # A remark compares with the line's whole past. A costless attack has none, and nor has one on a trunk.
        starts_ms = [one.totals.first_ms * one.is_costless for one in touched if not one.is_on_a_trunk]
        reach_ms = self._or_since_calls_up(slot, min([since_ms, *starts_ms])) if touched else since_ms
        retained = calls if reach_ms == since_ms else self.calls_of(slot, reach_ms)
        for attack in touched:
            totals = attack.totals
            lost = calls[moved & (before == attack.rank)]
            counting.add_calls(totals, self.pricer, slot, lost, attack.alerted_ms, -1)
            counting.add_calls(totals, self.pricer, slot, calls[moved & (after == attack.rank)], attack.alerted_ms)
            own = self.ranks_of(retained) == attack.rank
            finished = retained[own & (retained["up"] == 0)]
            if len(lost) and len(finished) == totals.total.calls:  # or else the earliest are no longer retained
                totals.first_ms = int(finished["start_ms"].min()) if len(finished) else 0
                totals.last_ms = int(finished["end_ms"].max(initial=0))
                totals.at_once = totals.ended_at_once = 0
            counting.note_calls_up(totals, self.pricer, slot, retained[own])
            if attack.is_costless:
                counting.count_different(totals, retained[own])
            told = own & (not (attack.is_a_catch_all or attack.is_costless or attack.is_on_a_trunk))
            totals.remark = counting.remark_on(totals, self.pricer, slot, retained, told)
            self.note_change(attack)

    def note_change(self, attack: Attack, since_ms: int | None = None) -> None:
        """With `since_ms`, its calls from then on have changed."""
        attack.totals.revision += 1
        self._changed[attack.id] = attack
        if since_ms is not None:
            self._unsettled[attack.id] = min(self._unsettled.get(attack.id, NEVER_MS), since_ms)

    def note_calls_up(self, slot: int, since_ms: int) -> None:
        """The line's calls in progress have gone on, or one of them has gone."""
        for attack in self.of_line(slot):
            if attack.totals.up or attack.lingers_at(since_ms):
                self.note_change(attack, since_ms)

    def settle(self, attack: Attack) -> None:
        """Bring up to date what takes a look at its calls: those in progress, and the most at once."""
        since_ms = self._unsettled.pop(attack.id, None)
        if since_ms is not None and (slot := self.windows.slot(attack.totals.line)) is not None:
            calls = self.calls_of(slot, self._or_since_calls_up(slot, since_ms))
            counting.note_calls_up(
                attack.totals, self.pricer, slot, calls.compress(self.ranks_of(calls) == attack.rank)
            )

    def _or_since_calls_up(self, slot: int, since_ms: int) -> int:
        """Far enough back for the finished calls that met one in progress."""
        return min([since_ms, *self.pricer.calls_so_far(slot, NEVER_MS)["start_ms"][:1].tolist()])

    def date_alert(self, attack: Attack, alerted_ms: int) -> None:
        """An earlier alert has turned out to take in its line."""
        slot = self.windows.admit(attack.totals.line)
        calls = self.calls_of(slot, alerted_ms)
        own = calls[(self.ranks_of(calls) == attack.rank) & (calls["up"] == 0)]
        counting.add_calls(attack.totals, self.pricer, slot, own, attack.alerted_ms, -1)
        counting.add_calls(attack.totals, self.pricer, slot, own, alerted_ms)
        attack.alerted_ms = alerted_ms

    def recount(self, attack: Attack) -> None:
        """Bring a costless attack's different numbers up to date. That reads all its calls."""
        totals = attack.totals
        slot = self.windows.slot(totals.line)
        if slot is not None and attack.is_costless and totals.counted_calls != totals.total.calls:
            calls = self.calls_of(slot, totals.first_ms)
            counting.count_different(totals, calls[self.ranks_of(calls) == attack.rank])
            self.note_change(attack)

    def expire(self, before_ms: int) -> None:
        """Drop the attacks that ended before then, and the oldest beyond the most that are kept."""
        ended = [attack for attack in self._by_id.values() if attack.until_ms < self.windows.watermark_ms]
        ended.sort(key=lambda attack: (-attack.until_ms, attack.id))
        for place, attack in enumerate(ended):
            if attack.until_ms < before_ms or place >= MOST_ENDED:
                self.settle(attack)
                self._drop(attack)

    def forget(self, key: int) -> None:
        for attack in list(self._by_line.get(key, {}).values()):
            self._drop(attack)
            self._erased.append(attack.id)

    def _key(self, slot: int) -> int:
        return int(self.windows.store.lines["key"][slot])

    def _hold(self, attack: Attack) -> int:
        key = subscriber_key(attack.totals.line)
        self._by_id[attack.id] = attack
        self._by_line.setdefault(key, {})[attack.rank] = attack
        return key

    def _drop(self, attack: Attack) -> None:
        key = subscriber_key(attack.totals.line)
        del self._by_id[attack.id], self._by_line[key][attack.rank]
        self._unsettled.pop(attack.id, None)
        self._installed.pop(attack.id, None)
        self._costless.pop(attack.id, None)
        self._changed[attack.id] = None
        self._install(key)
        if not self._by_line[key]:
            del self._by_line[key]

    # The kernels' table

    def give_leeway(self, slot: int, attack: Attack, leeway: tuple[int, int, float, int]) -> None:
        """If its claims are its line's first. The values are those that end a row of CLAIM."""
        rows = self.pricer.claims.rows
        head = self._head(slot)
        if head != NONE and rows["rank"][head] == attack.rank:
            rows[head] = (*rows[head].item()[: -len(leeway)], *leeway)

    def end_leeway(self, slot: int) -> None:
        if (head := self._head(slot)) != NONE:
            self.pricer.claims.rows["leeway_ms"][head] = 0

    def under_leeway(self, slot: int) -> Attack:
        """The attack that the kernel has made a note on."""
        return self._prolonged(self._head(slot))

    def _head(self, slot: int) -> int:
        return int(first_claim(self.pricer.claims, self.windows.store.lines["key"][slot]))

    def _prolonged(self, head: int) -> Attack:
        """The attack with that head, as far as the kernel has made it last."""
        row = self.pricer.claims.rows[head]
        attack = self._by_line[int(row["key"])][int(row["rank"])]
        attack.until_ms = int(row["until_ms"])
        self._installed[attack.id] = (attack.claims, attack.until_ms)
        return attack

    def _install(self, key: int) -> None:
        """Write a line's rows anew. A catch-all comes last, so that it has only what no other attack wants."""
        attacks = sorted(self._by_line[key].values(), key=lambda attack: (attack.is_a_catch_all, -attack.rank))
        chain = self._other_rows(key)
        self._make_room(sum(len(attack.claims) for attack in attacks))
        buckets, rows = self.pricer.claims
        for attack in attacks:
            self._installed[attack.id] = (attack.claims, attack.until_ms)
            if attack.is_costless:
                self._costless[attack.id] = attack
            head = len(chain)
            for claim in attack.claims:
                chain.append(self._free_rows.pop())
                of_attack = (attack.rank, attack.until_ms, attack.lingers, attack.is_habit, attack.verdict == "normal")
                rows[chain[-1]] = (
                    key,
                    *bounds_of(claim.prefix),
                    *claim[1:],
                    NONE,
                    chain[head],
                    *of_attack,
                    *_NO_LEEWAY,
                )
        rows["next"][chain] = [*chain[1:], NONE][: len(chain)]
        buckets[key % BUCKETS] = chain[0] if chain else NONE

    def _other_rows(self, key: int) -> list[int]:
        """Free a line's rows, and return the others in its bucket."""
        buckets, rows = self.pricer.claims
        others: list[int] = []
        row = int(buckets[key % BUCKETS])
        while row != NONE:
            (self._free_rows if int(rows["key"][row]) == key else others).append(row)
            row = int(rows["next"][row])
        return others

    def _make_room(self, wanted: int) -> None:
        claims = self.pricer.claims
        if len(self._free_rows) < wanted:
            rows = np.zeros(2 * len(claims.rows) + wanted, claims.rows.dtype)
            rows[: len(claims.rows)] = claims.rows
            self._free_rows += range(len(claims.rows), len(rows))
            self.pricer.claims = claims._replace(rows=rows)
