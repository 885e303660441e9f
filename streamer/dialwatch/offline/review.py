"""A file's calls as cases, for the review page with no Kafka.

The file is replayed with no verdicts, so that it gives the same cases every time. The verdicts are learned afterwards:
those in the labels file first, and then each new one. What the labels file cannot hold, such as notes, is kept in a
file beside it, and so is which verdicts a rollback has set aside.
"""

from __future__ import annotations

import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from dialwatch.blocks.table import BlockTable
from dialwatch.cases.accounts import Accounts
from dialwatch.cases.copies import copy_label
from dialwatch.cases.detector import Allowed
from dialwatch.cases.health import GroupHealth
from dialwatch.cases.table import Change, key_of
from dialwatch.errors import UserError
from dialwatch.kafka.models import KEPT, RECENT, Published
from dialwatch.offline.cases import FILE_AUTHOR, ReplayedCases, add_totals
from dialwatch.offline.labels_file import LabelsFile, is_on_the_same
from dialwatch.offline.replay import Replay, known_at
from dialwatch.records import outputs
from dialwatch.records.times import now_ms
from dialwatch.settings import Settings
from dialwatch.storage.blocks import Block
from dialwatch.storage.cases import Action, Judged
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.schema import Receipt
from dialwatch_core.calls import MINUTE, Calls
from dialwatch_core.directory import Found, Search, find_lines
from dialwatch_core.dossier import Dossier, Dossiers, Query
from dialwatch_core.engine import Engine
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.refresh import refresh
from dialwatch_core.model.model import Model
from dialwatch_core.windows.windows import Windows

Batches = Callable[[], Iterable[Calls]]


class Review:
    """A `Detector` over a file. It may be used by several threads."""

    is_live = False

    def __init__(self, settings: Settings, model: Model, batches: Batches, until_ms: int, labels: LabelsFile) -> None:
        self._lock = threading.RLock()
        self._until_ms = until_ms
        self._labels = labels
        self._actions_path = labels.path.with_name(labels.path.name + ".cases")
        self._actions: dict[str, Action] = {}  # by key; without those that come from the labels file
        self._set_aside_path = labels.path.with_name(labels.path.name + ".rolled-back")
        self._set_aside: set[tuple[int, int]] = set()  # the identities of their examples
        self._accounts = Accounts()
        self._versions: deque[Published] = deque(maxlen=RECENT + KEPT)
        tariff = settings.tariff()
        self._replay = Replay(
            model, settings.criteria, settings.training, settings.frozen, tariff, settings.own_policy()
        )
        self._learner = self._replay.learner

        # The replay's engine forgets old calls, as a worker does. This one keeps them all, to show and to learn from.
        calls = [batch[batch.ends <= until_ms] for batch in batches()]
        first_ms = min((int(batch.ends[0]) for batch in calls if len(batch)), default=until_ms)
        everything = Windows(model.shape, (until_ms - first_ms) // MINUTE + 1)
        self._is_money = tariff.is_money or any((batch.rows["cost"] >= 0).any() for batch in calls)
        self.calls = sum(map(len, calls))
        while calls:
            self._accounts.add(calls[0])
            everything.add(calls.pop(0))
        everything.move_clock(until_ms)
        self._archive = Engine(model, settings.criteria, lambda sample: None, everything, tariff=tariff)
        self._dossiers = Dossiers(self._archive)

        cases = ReplayedCases(self._replay)
        self._replay.run(batches(), until_ms)
        self._replay.refresh_now()
        self.table = cases.table()
        self._archive.adopt(self._replay.engine)
        self._publish("replay")
        self._take_up_earlier_work()

    def _take_up_earlier_work(self) -> None:
        """Where the labels file and the kept actions disagree, the labels file has been edited, and is right."""
        self._actions = {key_of(action): action for action in _read(self._actions_path, "actions", Action, "notes")}
        self.table.apply([(key, self._rehung(action)) for key, action in self._actions.items()])
        self._set_aside = set(_read(self._set_aside_path, "set_aside", tuple[int, int], "rollbacks"))
        labels = self._labels.read()
        for case in self.table.all():
            for action in [action for action in case.in_force if action.judged and action.status == "done"]:
                taught = [Label(one.line, False, one.alert or None, one.at_ms) for one in action.judged if one.line]
                if taught and not any(is_on_the_same(one, label) for one in taught for label in labels):
                    undo = Action(uuid.uuid4().hex, action.kind, action.name, "undo", FILE_AUTHOR, now_ms())
                    undo = msgspec.structs.replace(undo, undoes=action.id, anchor=action.anchor)
                    self.record([(key_of(undo), undo)])
        for row, label in enumerate(sorted(labels, key=lambda label: known_at(label, self._until_ms))):
            self._learn(label, row, is_new=False)
            if not self._is_given(label):
                change = copy_label(self.table, label.dated(), f"row-{row:09}", FILE_AUTHOR, now_ms())
                self.table.apply([change] if change else [])
        self._settle("label")

    def _rehung(self, action: Action) -> Action:
        """Other settings or another release give other alerts. What was decided of a subject then goes to those."""
        if not action.covers:
            return action
        cases = self.table.of(action.kind, action.name)
        if action.covers.keys() <= {one.id for case in cases for one in case.incidents}:
            return action
        subjects = set(action.subjects)
        now = {
            one.id: one.at_risk
            for case in cases
            for one in case.incidents
            if (one.opening.kind, one.opening.name) in subjects and one.opening.written_ms <= action.at_ms
        }
        parts = [part.totals for case in cases for part in case.parts if ("line", part.line) in subjects]
        attacks = [totals.id for totals in parts if totals.first_ms <= action.at_ms]
        return msgspec.structs.replace(action, covers=action.covers | now, attacks=(*action.attacks, *attacks))

    def _is_given(self, label: Label) -> bool:
        """Whether an action on the page wrote this row, and still stands."""
        stands = self.table.verdict_on(Judged(label.subscriber, label.alert or "", label.at))
        return stands is not None and (stands[0].verb == "fraud") == label.fraud

    def _learn(self, label: Label, known_ms: int, is_new: bool = True) -> str:
        example = self._archive.example(label.dated(), self._until_ms)
        if example is None:
            return "unmatched" if self._archive.windows.slot(label.subscriber) is None else "no_such_moment"
        if label.alert is None:  # a fraud that no alert found has no totals yet
            self._archive.take_verdict(label, example.moment_ms)
            add_totals(self.table, [one for one in self._archive.drain().totals if not one.incidents])
        if example.identity in self._set_aside:
            if not is_new:
                return "set_aside"
            self._keep_set_aside(self._set_aside - {example.identity})
        example = replace(example, known_ms=known_ms)
        take = self._learner.withdraw if label.withdrawn else self._learner.learn
        return self._learner.outcome_for(example, label.withdrawn, take(example))

    def _keep_set_aside(self, identities: set[tuple[int, int]]) -> None:
        if identities != self._set_aside:
            with outputs.replacing(self._set_aside_path) as file:
                file.write(pack("set_aside", sorted(identities)))
            self._set_aside = identities

    def _settle(self, cause: str) -> None:
        """No later refresh will come, so a correction is followed by one at once."""
        learner = self._learner
        learner.changed.clear()
        learner.settle()
        if learner.progress.withdrawn and (job := learner.plan_refresh()):
            learner.finish_refresh(refresh(job))
        self._publish(cause)

    def _publish(self, cause: str) -> None:
        model = self._archive.model = self._learner.model
        is_same = self._versions and self._versions[-1].model.version == model.version
        self._versions.append(Published.following(self._versions.pop() if is_same else None, self._learner, cause))

    # What a Detector does

    def health(self) -> GroupHealth:
        return GroupHealth(f"A file of {self.calls:,} calls, with no live feed", [], self._is_money, self._until_ms)

    def record(self, changes: Sequence[Change]) -> None:
        with self._lock:
            actions = {key: action for key, action in (self._actions | dict(changes)).items() if action}
            try:
                with outputs.replacing(self._actions_path) as file:
                    file.write(pack("actions", list(actions.values())))
            except OSError as error:
                raise UserError(f"Nothing was changed, since {error.filename} cannot be written.") from None
            self._actions = actions  # type: ignore[assignment]
            self.table.apply(changes)

    def catch_up(self) -> None:
        """Nobody else writes."""

    def dossier(self, line: str, query: Query) -> Dossier | None:
        with self._lock:
            return self._dossiers.of(line, query)

    def lines(self, search: Search) -> Found:
        with self._lock:
            return find_lines(self._archive.windows, search)

    def accounts(self) -> Accounts:
        return self._accounts

    def judge(self, label: Label, at_ms: int) -> Receipt:
        with self._lock:
            self._labels.put(label)
            outcome = self._learn(label, at_ms)
            self._settle("label")
            return Receipt((0, 0), outcome, self._learner.model.version, self._learner.progress.frozen)  # type: ignore[arg-type]

    def judge_range(self, prefix: str, fraud: bool | None) -> None:
        """The verdict stays with its case. It would bear only on later calls, and there are none."""

    def judge_attacks(self, ids: Sequence[str], fraud: bool | None) -> None:
        with self._lock:
            self._archive.judge(ids, fraud)

    def allow(self, name: str, until_ms: int, everything: bool) -> None:
        raise UserError("a file has no later calls to allow")

    def allowed(self) -> list[Allowed]:
        return []

    def blocks(self) -> BlockTable:
        return BlockTable()

    def block(self, blocks: Sequence[Block]) -> None:
        raise UserError("a file has no later calls to block")

    def lift(self, blocks: Sequence[str], author: str) -> None:
        raise UserError("a file has no blocks")

    def restore(self, blocks: Sequence[str]) -> None:
        raise UserError("a file has no blocks")

    def models(self) -> list[Published]:
        with self._lock:
            return list(self._versions)

    def roll_back(self, version: int, request: str) -> int:
        learner = self._learner
        with self._lock:
            if done := learner.rolled_back_as(request):
                return done
            chosen = [published.model for published in self._versions if published.model.version == version]
            if not chosen:
                raise UserError("no such model is stored")
            learner.adopt(chosen[0], earlier=True, request=request)
            self._publish("rollback")
            self._keep_set_aside((self._set_aside | learner.set_aside.keys()) - learner.examples.keys())
            return learner.model.version


def _read(path: Path, kind: str, item: Any, what: str) -> list[Any]:
    try:
        return unpack(kind, path.read_bytes(), list[item]) if path.exists() else []
    except Damaged as error:
        raise UserError(f"{path}: {error}. Move it away to go on without its {what}") from None
