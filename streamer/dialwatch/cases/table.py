"""Every case, in memory. Any thread may use it. A `Case` never changes, so it can be read with no lock."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from dialwatch.cases.case import Case, case_id, case_of
from dialwatch.storage.cases import Action, Erased, Opening, Position, Record, Sequel
from dialwatch_core.calls import DAY
from dialwatch_core.incidents.incident import Standing

KEPT_MS = 400 * DAY  # a closed case, after its last action; and the mark of an erasure
GROWTH_TO_STORE = 1.1  # times the money that is stored for an incident
POSITION = "position//"

Change = tuple[str, Record | None]  # a key of the topic, and its record; None deletes


def key_of(record: Opening | Action) -> str:
    kind = "opening" if isinstance(record, Opening) else "action"
    return f"{kind}/{case_id(record.kind, record.name)}/{record.id}"


class CaseTable:
    def __init__(self) -> None:
        self.position = Position({})
        self._lock = threading.RLock()
        self._cases: dict[str, Case] = {}
        self._records: dict[str, dict[str, Any]] = {}  # by case, and then by key
        self._erased: dict[str, int] = {}  # when, by case
        self._mentions: dict[str, dict[str, None]] = {}  # the cases whose incidents name each case
        self._standings: dict[int, set[str]] = {}  # their keys, by the partition that told of them
        self._unsettled: set[str] = set()  # cases with an action that is not finished, or has lost
        self._owed: dict[str, Record | None] = {}

    # Questions

    def get(self, case: str) -> Case | None:
        return self._cases.get(case)

    def find(self, kind: Any, name: str) -> Case:
        """An empty one, if there is none."""
        return self.get(case_id(kind, name)) or Case(case_id(kind, name), kind, name)

    def all(self) -> list[Case]:
        with self._lock:
            return list(self._cases.values())

    def has(self, key: str) -> bool:
        return key in self._records.get(key.split("/")[1], ())

    def unsettled(self) -> list[Case]:
        with self._lock:
            return [self._cases[case] for case in self._unsettled]

    def naming(self, case: str) -> list[Case]:
        """The cases whose incidents name this one's line, account or range."""
        with self._lock:
            return [self._cases[other] for other in self._mentions.get(case, ()) if other in self._cases]

    def linked(self, case: Case) -> list[Case]:
        """Those that it names, those that name it, and the other lines whose intruders called the same ranges."""
        openings = [incident.opening for incident in (case.current.incidents if case.current else ())]
        named = [other for opening in openings for other in _named_by(opening)]
        found = [*filter(None, map(self.get, named)), *self.naming(case.id)]
        for prefix in {prefix for opening in openings for prefix in opening.ranges}:
            found += self.naming(case_id("range", prefix))
        others = {other.id: other for other in found if other.id != case.id}
        return sorted(others.values(), key=lambda other: (other.waits_as != "closed", other.rank), reverse=True)

    # Changes

    def apply(self, changes: Iterable[Change]) -> None:
        with self._lock:
            touched: set[str] = set()
            for key, record in changes:
                kind, case, _ = key.split("/", 2)
                self._owed.pop(key, None)
                if isinstance(record, Position):
                    self.position = record
                elif isinstance(record, Erased):
                    touched |= self._erase(case, record.at_ms)
                elif kind == "erased":
                    self._erased.pop(case, None)
                else:
                    self._put(key, record)
                    touched.add(case)
            self._rebuild(touched)

    def stand(self, partition: int, standings: list[Standing], whole: bool, at_ms: int) -> None:
        """Take a partition's word on how its incidents stand. With `whole`, it has no others."""
        with self._lock:
            told: dict[str, Standing | None] = {}
            known = self._standings.setdefault(partition, set())
            if whole:
                told = dict.fromkeys(known)
                known.clear()
            for standing in standings:
                case = case_id("line", standing.name)
                if at_ms > self._erased.get(case, 0):
                    key = f"standing/{case}/{standing.id}"
                    told[key] = standing
                    known.add(key)
            for key, news in told.items():
                self._put(key, news)
            self._rebuild({key.split("/")[1] for key in told})

    def owed(self) -> list[Change]:
        """What the topic must be told to match this table: growth, and what erasures have removed."""
        with self._lock:
            return list(self._owed.items())

    def owe_everything(self) -> None:
        """For when the topic has been lost."""
        with self._lock:
            for records in self._records.values():
                self._owed |= {key: record for key, record in records.items() if not key.startswith("standing/")}
            self._owed |= {f"erased/{case}/": Erased(at_ms) for case, at_ms in self._erased.items()}

    def too_old(self, now_ms: int) -> list[Change]:
        """The changes that delete the cases that were closed long ago."""
        with self._lock:
            old = [
                case.id
                for case in self._cases.values()
                if case.waits_as == "closed" and case.actions and case.actions[-1].at_ms < now_ms - KEPT_MS
            ]
            keys = [key for case in old for key in self._records[case] if not key.startswith("standing/")]
            keys += [f"erased/{case}/" for case, at_ms in self._erased.items() if at_ms < now_ms - KEPT_MS]
            return [(key, None) for key in keys]

    def _put(self, key: str, record: Any) -> None:
        case = key.split("/")[1]
        records = self._records.setdefault(case, {})
        kept = self._without_the_erased(case, record) if self._erased and record else record
        if kept is not record and not key.startswith("standing/"):
            self._owed[key] = kept
        earlier = records.get(key)
        if isinstance(earlier, Opening):
            for other in _named_by(earlier):
                self._mentions.get(other, {}).pop(case, None)
        if kept is None:
            records.pop(key, None)
        else:
            records[key] = kept
        if isinstance(earlier, Opening) or isinstance(kept, Opening):
            for opening in [record for record in records.values() if isinstance(record, Opening)]:
                for other in _named_by(opening):
                    self._mentions.setdefault(other, {})[case] = None

    def _rebuild(self, touched: set[str]) -> None:
        for name in touched:
            self._unsettled.discard(name)
            if case := case_of(name, self._records.get(name, {})):
                self._cases[name] = case
                if case.lost or any(action.status in ("pending", "waiting") for action in case.actions):
                    self._unsettled.add(name)
            else:
                self._cases.pop(name, None)
            if not self._records.get(name):
                self._records.pop(name, None)

    def _erase(self, case: str, at_ms: int) -> set[str]:
        self._erased[case] = at_ms
        touched = {case, *self._mentions.get(case, ())}
        for other in touched:
            for key, record in list(self._records.get(other, {}).items()):
                self._put(key, record)
        records = self._records.get(case, {})
        for key in [key for key, record in records.items() if isinstance(record, Sequel | Standing)]:
            if f"opening/{case}/{key.split('/', 2)[2]}" not in records:
                del records[key]
                if not key.startswith("standing/"):
                    self._owed[key] = None
        return touched

    def _without_the_erased(self, case: str, record: Any) -> Any:
        """The same record, unless it is an erased subscriber's or names one."""
        if not isinstance(record, Opening | Action):
            return record
        made_ms = record.written_ms if isinstance(record, Opening) else record.at_ms
        if made_ms <= self._erased.get(case, -1):
            return None

        def is_erased(line: str) -> bool:
            return made_ms <= self._erased.get(case_id("line", line), -1)

        if record.kind == "line":
            return record
        if isinstance(record, Action):
            judged = tuple(one for one in record.judged if not is_erased(one.line))
            return record if judged == record.judged else replace(record, judged=judged)
        if is_erased(record.line):
            record = replace(record, line="", called="", details=b"{}")
        lines = tuple(line for line in record.lines if not is_erased(line))
        return record if lines == record.lines else replace(record, lines=lines)


def _named_by(opening: Opening) -> list[str]:
    named = [case_id("line", line) for line in opening.lines]
    named += [case_id("range", prefix) for prefix in opening.ranges]
    if opening.account and opening.kind == "line":
        named.append(case_id("account", opening.account))
    elif opening.line and opening.kind == "account":
        named.append(case_id("line", opening.line))
    return named
