"""Every case, in memory. Any thread may use it. A `Case` never changes, so it can be read with no lock.

A case is derived when it is next asked for. So one with thousands of lines may change many times a second.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from dialwatch.cases.case import Case, case_of
from dialwatch.cases.decisions import VERDICTS
from dialwatch.cases.graph import Component, Graph
from dialwatch.cases.incident import CaseIncident
from dialwatch.cases.links import awaits_totals, case_id, linked
from dialwatch.records import times
from dialwatch.storage.cases import (
    Action,
    Copy,
    Erased,
    Judged,
    Kind,
    Opening,
    Position,
    Receiver,
    Record,
    Sequel,
    SignOut,
    Told,
)
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import DAY
from dialwatch_core.incidents.incident import Standing

KEPT_MS = 400 * DAY  # a closed case, after its last action; and the mark of an erasure
UNALERTED_KEPT_MS = 90 * DAY  # totals and labels that never made a case, and audits that nobody has touched
MOST_FOLLOWED = 100  # of a case's lines, and of its ranges, in the search for linked cases
POSITION = "position//"

Change = tuple[str, Record | None]  # a key of the topic, and its record; None deletes


def key_of(record: Opening | Action | Copy) -> str:
    if isinstance(record, Copy):
        return f"part/{case_id('line', record.totals.line)}/{record.totals.id}"
    kind = "opening" if isinstance(record, Opening) else "action"
    return f"{kind}/{case_id(record.kind, record.name)}/{record.id}"


class CaseTable:
    def __init__(self) -> None:
        self.position = Position({})
        self.receivers: dict[str, Receiver] = {}
        self.signed_out: dict[str, SignOut] = {}  # by the session's id
        self._lock = threading.Condition(threading.RLock())
        self._records: dict[str, dict[str, Any]] = {}  # by subject, and then by key
        self._erased: dict[str, int] = {}  # when, by subject
        self._mentions: dict[str, dict[str, None]] = {}  # the subjects whose records name each subject
        self._with_totals: dict[str, int] = {}  # how many totals name each incident
        self._part_keys: dict[str, str] = {}  # by the id of the totals
        self._automatic_blocks: dict[str, str] = {}  # the keys of their actions, by id
        self._standings: dict[int, set[str]] = {}  # their keys, by the partition that told of them
        self._owed: dict[str, Record | None] = {}
        self._touched: set[str] = set()  # the subjects that have changed since the following were derived
        self._touched_ms = 0  # when the last of them did, by this machine's clock
        self._graph = Graph()
        self._firsts: dict[str, str] = {}  # a link of each subject's first case
        self._cases: dict[str, Case] = {}  # by the name of the component
        self._changed_ms: dict[str, int] = {}  # likewise
        self._unsettled: set[str] = set()  # likewise: those with an action that is not finished, or has lost
        self._watchers: dict[str, set[str]] = {}

    # Questions

    def get(self, name: str) -> Case | None:
        """By any id that it has ever had, or by that of any of its alerts."""
        with self._derived():
            component = self._graph.at(self._firsts.get(name, name))
            return self._cases.get(component.name) if component else None

    def of(self, kind: Any, name: str) -> list[Case]:
        """The cases in which a line, an account or a range has an incident, totals or an action. Oldest first."""
        with self._derived():
            return sorted(self._of(case_id(kind, name)), key=lambda case: (case.rank[3], case.id))

    def find(self, kind: Any, name: str) -> Case:
        """Its latest case, and an open one before any other. An empty one, if there is none."""
        cases = sorted(self.of(kind, name), key=lambda case: (case.waits_as == "open", not case.expired))
        return cases[-1] if cases else Case(case_id(kind, name), kind, name, lines=(name,) * (kind == "line"))

    def kind_of(self, name: str) -> Kind:
        """Of an entry on the allow-list, which has only a name."""
        return "account" if self.of("account", name) and not self.find("line", name).incidents else "line"

    def holding(self, action: Action) -> Case:
        """The case that has this action, or would have it."""
        with self._derived():
            node = self._graph.nodes.get(key_of(action))
            return self.get(node.links[0] if node else action.anchor) or self.find(action.kind, action.name)

    def all(self) -> list[Case]:
        with self._derived():
            return list(self._cases.values())

    def changed(self, watcher: str) -> list[Case]:
        """Since this watcher last asked. The first time, and after `rewatch`, that is all of them."""
        with self._derived():
            names = self._watchers.get(watcher, self._cases)
            self._watchers[watcher] = set()
            return [self._cases[name] for name in names if name in self._cases]

    def changed_between(self, since_ms: int, now_ms: int) -> list[Case]:
        """Those of which a record has come since then, even one that was held already, and those whose snooze ended."""
        with self._derived():
            changed_ms = self._changed_ms
            return [
                case
                for name, case in self._cases.items()
                if changed_ms[name] >= since_ms or since_ms <= case.snoozed_until_ms <= now_ms
            ]

    def aliases_of(self, case: Case) -> list[str]:
        """The other ids that find it. Any that it has had is among them, and so is any of a case that has joined it."""
        ids = {name for one in case.incidents for name in (one.id, case_id(one.opening.kind, one.opening.name))}
        ids.update(case_id(action.kind, action.name) for action in case.actions)
        ids.update(name for action in case.actions if not action.covers for name in action.attacks)
        with self._derived():
            return sorted(name for name in ids - {case.id} if (found := self.get(name)) and found.id == case.id)

    def rewatch(self, watcher: str) -> None:
        with self._lock:
            self._watchers.pop(watcher, None)

    def record(self, key: str) -> Any:
        return self._records.get(key.split("/")[1], {}).get(key)

    def has(self, key: str) -> bool:
        return self.record(key) is not None

    def written_ms(self, subject: str) -> int:
        """When the latest of its records was made, by the clock on the wall."""
        with self._lock:
            return max(map(_made_ms, self._records.get(subject, {}).values()), default=0)

    def key_of_part(self, totals_id: str) -> str | None:
        return self._part_keys.get(totals_id)

    def automatic_block(self, id: str) -> Action | None:
        return self.record(key) if (key := self._automatic_blocks.get(id)) else None

    def unsettled(self) -> list[Case]:
        with self._derived():
            return [self._cases[name] for name in self._unsettled]

    def around(self, kind: Any, name: str) -> list[Case]:
        """Its own cases, and those of the subjects whose records name it."""
        with self._derived():
            subject = case_id(kind, name)
            cases = (case for other in (subject, *self._mentions.get(subject, ())) for case in self._of(other))
            return list({case.id: case for case in cases}.values())

    def linked(self, case: Case) -> list[Case]:
        """The other cases of its lines, accounts and ranges, and of other lines that called the same ranges."""
        found = self.around(case.kind, case.name)
        found += [other for line in case.lines[:MOST_FOLLOWED] for other in self.of("line", line)]
        found += [other for account in case.accounts[:MOST_FOLLOWED] for other in self.of("account", account)]
        found += [other for prefix in case.ranges[:MOST_FOLLOWED] for other in self.around("range", prefix)]
        others = {other.id: other for other in found if other.id != case.id and not other.expired}
        return sorted(others.values(), key=lambda other: (other.waits_as != "closed", other.rank), reverse=True)

    def actions_on(self, kind: Any, name: str) -> list[Action]:
        """Those in force in all the cases around it, oldest first. A list or a model knows nothing of cases."""
        actions = {action.id: action for case in self.around(kind, name) for action in case.in_force}
        return sorted(actions.values(), key=lambda action: (action.at_ms, action.id))

    def allowance(self, kind: Any, name: str) -> Action | None:
        """What put it on the allow-list, though that may have run out. A fraud verdict on the page takes it off."""
        for action in reversed(self.actions_on(kind, name)):
            if (kind, name) not in action.subjects:
                continue
            if action.verb == "allow":
                return action
            if action.verb == "disallow" or (action.verb == "fraud" and action.step is not None):
                break
        return None

    def verdict_on(self, judged: Judged) -> tuple[Action, Judged] | None:
        """The one that stands on that range or moment, and how it names it.

        A line's alert and its account's may be on one moment of the line, and the model keeps one verdict for both.
        """
        left_out: set[str] = set()
        for action in reversed(self.actions_on(*(("line", judged.line) if judged.line else ("range", judged.range)))):
            for one in action.judged if action.verb in VERDICTS else ():
                prefix = "" if one.line else one.range or action.name
                is_same = (one.line, one.at_ms, prefix) == (judged.line, judged.at_ms, judged.range)
                if is_same and one.alert not in left_out:
                    return action, one
            left_out.update(action.left_out)
        return None

    # Changes

    def apply(self, changes: Iterable[Change]) -> None:
        with self._lock:
            for key, record in changes:
                kind, subject, name = key.split("/", 2)
                self._owed.pop(key, None)
                if isinstance(record, Position):
                    self.position = record
                elif isinstance(record, Receiver):
                    self.receivers[name] = record
                elif isinstance(record, SignOut):
                    self.signed_out[name] = record
                elif kind == "signout":
                    self.signed_out.pop(name, None)
                elif isinstance(record, Erased):
                    self._erase(subject, record.at_ms)
                elif kind == "erased":
                    self._erased.pop(subject, None)
                elif isinstance(record, Copy) and (held := self.record(key)) and _is_ahead(held, record):
                    self._owed[key] = held  # a slower server has written over it
                else:
                    self._put(key, record)
                    self._touch(subject)  # this server may have had it sooner than others could
            self._lock.notify_all()

    def wait_for(self, key: str, seconds: float) -> None:
        """For a record that another server has just written."""
        with self._lock:
            self._lock.wait_for(lambda: key.count("/") < 2 or self.has(key), seconds)

    def stand(self, partition: int, standings: list[Standing], whole: bool, at_ms: int) -> None:
        """Take a partition's word on which incidents it holds back. With `whole`, it has no others."""
        with self._lock:
            told: dict[str, Standing | None] = {}
            known = self._standings.setdefault(partition, set())
            if whole:
                told = dict.fromkeys(known)
                known.clear()
            for standing in standings:
                subject = case_id("line", standing.name)
                if at_ms > self._erased.get(subject, 0):
                    key = f"standing/{subject}/{standing.id}"
                    told[key] = standing
                    known.add(key)
            for key, news in told.items():
                self._put(key, news)

    def owe(self, changes: list[Change]) -> None:
        """Apply changes that the topic has yet to be told."""
        with self._lock:
            self.apply(changes)
            self._owed |= changes

    def owed(self) -> list[Change]:
        """What the topic must be told to match this table: later totals, and what erasures have removed."""
        with self._lock:
            return list(self._owed.items())

    def owe_everything(self) -> None:
        """For when the topic has been lost."""
        with self._lock:
            for records in self._records.values():
                self._owed |= {key: record for key, record in records.items() if not key.startswith("standing/")}
            self._owed |= {f"erased/{subject}/": Erased(at_ms) for subject, at_ms in self._erased.items()}
            self._owed |= {f"receiver//{name}": receiver for name, receiver in self.receivers.items()}
            self._owed |= {f"signout//{name}": record for name, record in self.signed_out.items()}

    def too_old(self, now_ms: int) -> list[Change]:
        """The changes that delete the cases that were closed long ago, old audits, and old totals that made no case."""
        with self._derived():
            keys = [key for one in self._graph.components.values() if self._is_old(one, now_ms) for key in one.keys]
            old = set(keys)  # an action may also be on a case that stays
            keys = [key for key in keys if not key.startswith(("action/", "told/")) or self._is_only_on(key, old)]
            incidents = [key.removeprefix("opening") for key in keys if key.startswith("opening/")]
            keys += [kind + incident for incident in incidents for kind in ("closing", "worst")]
            keys = [key for key in keys if self.has(key) and not key.startswith("standing/")]
            keys += [f"erased/{subject}/" for subject, at_ms in self._erased.items() if at_ms < now_ms - KEPT_MS]
            keys += [f"signout//{name}" for name, record in self.signed_out.items() if record.until_ms < now_ms]
            return [(key, None) for key in keys]

    def _is_only_on(self, key: str, old: set[str]) -> bool:
        components = filter(None, map(self._graph.at, self._graph.nodes[key].links))
        return all(old.issuperset(component.keys) for component in components)

    def _is_old(self, component: Component, now_ms: int) -> bool:
        if case := self._cases.get(component.name):
            if case.expired and not case.actions:
                return all(one.opening.written_ms < now_ms - UNALERTED_KEPT_MS for one in case.incidents)
            return case.waits_as == "closed" and bool(case.actions) and case.actions[-1].at_ms < now_ms - KEPT_MS
        return all(_made_ms(self.record(key)) < now_ms - UNALERTED_KEPT_MS for key in component.keys)

    def _put(self, key: str, record: Any) -> None:
        subject = key.split("/")[1]
        kept = self._without_the_erased(subject, record) if self._erased and record else record
        if kept is not record:
            self._owed[key] = kept
        records = self._records.setdefault(subject, {})
        earlier = records.get(key)
        if kept is None:
            records.pop(key, None)
        else:
            records[key] = kept
        if not records:
            del self._records[subject]
        if kept != earlier:
            self._touch(subject)
            self._index_totals(key, earlier, kept)
            self._index_mentions(subject, earlier, kept)
            if isinstance(action := kept or earlier, Action) and action.automatic and action.verb == "block":
                if kept:
                    self._automatic_blocks[action.id] = key
                else:
                    self._automatic_blocks.pop(action.id, None)

    def _touch(self, subject: str) -> None:
        self._touched.add(subject)
        self._touched_ms = times.now_ms()

    def _index_totals(self, key: str, earlier: Any, kept: Any) -> None:
        before, after = (
            copy.totals.incidents if isinstance(copy, Copy) and copy.has_calls else {} for copy in (earlier, kept)
        )
        if isinstance(kept, Copy):
            self._part_keys[kept.totals.id] = key
        elif isinstance(earlier, Copy):
            self._part_keys.pop(earlier.totals.id, None)
        for incident in before.keys() ^ after.keys():
            had = self._with_totals.pop(incident, 0)
            if has := had + (1 if incident in after else -1):
                self._with_totals[incident] = has
            if not had or not has:
                self._touched.add(case_id(*(before | after)[incident]))

    def _index_mentions(self, subject: str, earlier: Any, kept: Any) -> None:
        named = _named_by(kept)
        if dropped := _named_by(earlier) - named:
            for other in dropped.difference(*map(_named_by, self._records.get(subject, {}).values())):
                self._mentions[other].pop(subject)
                if not self._mentions[other]:
                    del self._mentions[other]
        for other in named:
            self._mentions.setdefault(other, {})[subject] = None

    # Deriving cases

    @contextmanager
    def _derived(self) -> Iterator[None]:
        with self._lock:
            if self._touched:
                self._derive()
            yield

    def _derive(self) -> None:
        while self._touched:
            subject = self._touched.pop()
            nodes, self._firsts[subject] = linked(subject, self._records.get(subject, {}), self._with_totals)
            self._graph.put(subject, nodes)
            if not nodes:
                del self._firsts[subject]
        gone, new = self._graph.regroup()
        for component in gone:
            self._cases.pop(component.name, None)
            self._changed_ms.pop(component.name, None)
            for names in (self._unsettled, *self._watchers.values()):
                names.discard(component.name)
        for component in new:
            if case := self._case_of(component):
                self._cases[component.name] = case
                self._changed_ms[component.name] = self._touched_ms
                if case.lost or any(action.status in ("pending", "waiting") for action in case.actions):
                    self._unsettled.add(component.name)
                for names in self._watchers.values():
                    names.add(component.name)

    def _case_of(self, component: Component) -> Case | None:
        """Its id is that of its first alert. If that is also its subject's first, it is the subject's hash."""
        held: dict[type, list[Any]] = {CaseIncident: [], Totals: [], Action: [], Told: []}
        for key in component.keys:
            content = self._graph.nodes[key].content
            held[type(content)].append(content)
        if held[CaseIncident]:
            lead = min(held[CaseIncident], key=lambda one: one.seniority).opening
            link = lead.id
        elif held[Action] and not all(map(awaits_totals, held[Action])):
            lead = min(held[Action], key=lambda one: (one.at_ms, one.id))
            link = self._graph.nodes[key_of(lead)].links[0]
        else:
            return None
        subject = case_id(lead.kind, lead.name)
        return case_of(subject if self._firsts.get(subject) == link else link, *held.values())

    def _of(self, subject: str) -> list[Case]:
        return [self._cases[name] for name in self._graph.of(subject) if name in self._cases]

    # Erasure. The mark stays, since the alert topic still has the subscriber's alerts, and they could be copied again.

    def _erase(self, subject: str, at_ms: int) -> None:
        self._erased[subject] = at_ms
        for other in {subject, *self._mentions.get(subject, ())}:
            for key, record in list(self._records.get(other, {}).items()):
                self._put(key, record)
        for key, record in list(self._records.get(subject, {}).items()):
            incident = record.anchor if isinstance(record, Told) else key.split("/", 2)[2]
            is_on_nothing = not any(self.has(f"{kind}/{subject}/{incident}") for kind in ("opening", "action", "part"))
            if isinstance(record, Sequel | Standing | Told) and is_on_nothing:
                self._put(key, None)
                if not isinstance(record, Standing):
                    self._owed[key] = None

    def _without_the_erased(self, subject: str, record: Any) -> Any:
        """The same record, unless it is an erased subscriber's or names one."""
        if not isinstance(record, Opening | Action | Copy):
            return record
        made_ms = _made_ms(record)
        if made_ms <= self._erased.get(subject, -1):
            return None

        def is_erased(name: str, kind: str = "line") -> bool:
            return made_ms <= self._erased.get(case_id(kind, name), -1)

        if isinstance(record, Action):
            judged = tuple(one for one in record.judged if not is_erased(one.line))
            targets = record.targets and tuple(one for one in record.targets if not is_erased(one[1], one[0]))
            scopes = tuple(one for one in record.scopes if not is_erased(one.name, one.kind))
            is_clean = (judged, targets) == (record.judged, record.targets)
            return record if is_clean else replace(record, judged=judged, targets=targets, scopes=scopes)
        if isinstance(record, Copy) or record.kind == "line":
            return record
        if is_erased(record.line):
            trunk = None if record.trunk and record.trunk.kind == "line" else record.trunk
            record = replace(record, line="", called="", details=b"{}", origin=None, trunk=trunk)
        lines = tuple(line for line in record.lines if not is_erased(line))
        return record if lines == record.lines else replace(record, lines=lines, origin=None)


def _made_ms(record: Any) -> int:
    return (
        record.at_ms if isinstance(record, Action) else record.written_ms if isinstance(record, Opening | Copy) else 0
    )


def _is_ahead(held: Copy, other: Copy) -> bool:
    return held.totals.revision > other.totals.revision


def _named_by(record: Any) -> set[str]:
    """The other subjects in a record."""
    if isinstance(record, Action):
        subjects = [*(record.targets or ()), *(("line", one.line) for one in record.judged if one.line)]
        return {case_id(*subject) for subject in subjects if subject != (record.kind, record.name)}
    if not isinstance(record, Opening):
        return set()
    named = {case_id("line", line) for line in record.lines} | {case_id("range", prefix) for prefix in record.ranges}
    if record.account and record.kind == "line":
        named.add(case_id("account", record.account))
    elif record.line and record.kind == "account":
        named.add(case_id("line", record.line))
    return named
