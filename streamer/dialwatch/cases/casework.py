"""Taking an action on a case, so that it is kept, done once, and never silently overwrites another's.

1. The action is recorded as pending, with the step that its author saw.
2. It is read back in the topic's order. If another action took that step first, it is deleted, and its author is told.
3. It is carried out: a label, a block or a command is sent, and the answer awaited.
4. It is recorded again, with what came of it.

If the server dies or the workers are down in between, any server's `finish` takes it up again from step 3. That step
sends how the case stands by then, so it is harmless to repeat. An action that is refused at step 3 counts for nothing,
and whatever part of it was sent is taken back.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import structlog
from msgspec.structs import replace

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import VERDICTS
from dialwatch.cases.detector import Detector
from dialwatch.cases.effects import Effects
from dialwatch.cases.scope import Choice, scoped, targets_of
from dialwatch.cases.table import CaseTable, key_of
from dialwatch.cases.wording import named, news, which_calls
from dialwatch.errors import UserError
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.times import now_ms
from dialwatch.storage.cases import Action, Status, Subject, Verb
from dialwatch_core.calls import SECOND

MOST_NOTE_CHARS = 4000
MOST_ACTIONS = 1000  # on one case
CONFIRMING_SECONDS = 3.0  # that an analyst waits for the result
ABANDONED_MS = 20 * SECOND  # after which an unfinished action is taken up again

log = structlog.get_logger()


class Conflict(UserError):
    """Somebody else has acted on the case since its page was loaded. Nothing was changed."""

    def __init__(self, what: str) -> None:
        super().__init__(f"Nothing was changed, because {what} after you loaded it. Look again, and then decide.")


class Casework:
    def __init__(self, table: CaseTable, detector: Detector) -> None:
        self.table = table
        self.detector = detector
        self._effects = Effects(table, detector)
        self._threads = ThreadPoolExecutor(8, "casework")
        self._lock = threading.Lock()
        self._running: dict[str, Future[None]] = {}  # by the action's id

    def act(
        self,
        case: Case,
        verb: Verb,
        author: str,
        step: int | None = None,
        choice: Choice | None = None,
        id: str = "",
        vet: Callable[[Action], object] = lambda action: None,
        **details: Any,
    ) -> Action:
        """Steps 1 and 2, and begin step 3. An `id` is acted on once. `vet` sees the action first, and may raise."""
        if taken := next((action for action in case.actions if action.id == id), None):
            return taken
        if step is not None and step != case.step:
            raise Conflict(news(case, step))
        choice = choice or Choice()
        at_ms = max([now_ms(), *(action.at_ms + 1 for action in case.actions)])  # servers' clocks may differ
        id = id or uuid.uuid4().hex
        action = scoped(
            Action(id, case.kind, case.name, verb, author, at_ms, "pending", step=step, **details), case, choice
        )
        self._check(action, case)
        action = self._on_the_lists(action, case, choice.listed_ms)
        vet(action)
        self.detector.record([(key_of(action), action)])
        case = self.table.holding(action)
        if action.id not in {counted.id for counted in case.actions}:
            self.detector.record([(key_of(action), None)])
            raise Conflict(news(case, step or 0))
        self._begin(action)
        return action

    def confirm(self, actions: Collection[Action], seconds: float | None = None) -> None:
        """Wait a little for their results to be recorded."""
        wait([future for action in actions if (future := self._running.get(action.id))], seconds or CONFIRMING_SECONDS)

    def finish(self, workers_are_idle: bool, is_alone: bool = False) -> None:
        """Take up the actions that were left unfinished. One that workers have yet to come to is left to them.

        A server that `is_alone` need not give another the time to finish its own.
        """
        after_ms = 0 if is_alone else ABANDONED_MS
        for case in self.table.unsettled():
            for action in [action for action in case.lost if now_ms() - action.at_ms >= after_ms]:
                self.detector.record([(key_of(action), None)])
            for action in [action for action in case.actions if now_ms() - action.at_ms >= after_ms]:
                can_be_answered = workers_are_idle or action.verb in ("block", "unblock")
                if action.status == "pending" or (action.status == "waiting" and can_be_answered):
                    self._begin(action)

    def allowances(self, case: Case) -> dict[Subject, Action]:
        """What has it, or its lines, on the allow-list now. That may have been done on another case."""
        entries = {subject: self.table.allowance(*subject) for subject in targets_of(case, "allow")}
        return {subject: entry for subject, entry in entries.items() if entry and entry.until_ms > now_ms()}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    # Before it is recorded

    def _check(self, action: Action, case: Case) -> None:
        verb = action.verb
        if len(case.actions) >= MOST_ACTIONS and verb in ("note", "take", "release", "snooze"):
            raise UserError(f"A case keeps at most {MOST_ACTIONS:,} notes and actions.")
        if len(action.text) > MOST_NOTE_CHARS:
            raise UserError(f"A note may have {MOST_NOTE_CHARS:,} characters, and this has {len(action.text):,}.")
        if verb == "note" and not action.text:
            raise UserError("The note is empty.")
        if verb == "undo" and not action.undoes:
            raise UserError("There is nothing to undo.")
        is_on_nothing = not (action.judged or action.covers or action.attacks)
        if verb in VERDICTS and is_on_nothing:
            raise UserError("There is no alert and no call to give a verdict on, or every line is left out.")
        if verb == "block" and not action.subjects:
            raise UserError("Every line is left out, so there is nothing to block.")
        if verb in ("close", "snooze") and (case.waits_as == "closed" or is_on_nothing):
            raise UserError("The case is closed already.")
        if verb in ("block", "unblock", "allow", "disallow") and not self.detector.is_live:
            raise UserError("A file has no later calls to block or allow. That needs a running group.")
        if verb == "rollback" and not self.detector.health().answers:  # it may no longer be wanted when one does
            raise UserError("Nothing was changed, since no worker is answering.")
        if verb in ("allow", "disallow") and any(kind == "range" for kind, _ in action.subjects):
            raise UserError("A range is not put on the allow-list: mark it as normal.")

    def _on_the_lists(self, action: Action, case: Case, listed_ms: int | None) -> Action:
        """Another case or a command may have added to them. What its author has not seen is left as it is."""
        if listed_ms is not None and action.verb in ("allow", "disallow", "fraud"):
            for subject, entry in self.allowances(case).items():
                if subject in action.subjects and entry.at_ms > listed_ms:
                    raise Conflict(f"{entry.author} put {named([subject])} on the allow-list")
        if action.verb != "unblock":
            return action
        if (table := self.detector.blocks()) is None:
            raise UserError("Nothing was changed, since this server does not have the blocks.")
        live = [block for target in action.blocked for block in table.on(target, now_ms())]
        if unseen := [block for block in live if listed_ms is not None and block.made_ms > listed_ms]:
            raise Conflict(f"{unseen[-1].author} blocked calls {which_calls(unseen[-1].scope)}")
        if not (lifts := tuple(block.id for block in live if not action.lifts or block.id in action.lifts)):
            raise UserError("Nothing was changed, since the block has been lifted or has run out already.")
        return replace(action, lifts=lifts)

    # Steps 3 and 4

    def _begin(self, action: Action) -> None:
        with self._lock:
            self._running = {name: future for name, future in self._running.items() if not future.done()}
            if action.id not in self._running:
                self._running[action.id] = self._threads.submit(self._carry_out, action)

    def _carry_out(self, action: Action) -> None:
        status: Status
        try:
            status, result = self._effects.send(action)
        except NoAnswer as silence:
            status = "waiting"
            result = f"It is recorded, but {silence}. It takes effect as soon as that changes."
        except (UserError, OSError) as error:
            status = "refused"
            result = f"It did not take effect: {_cause_of(error)}."
        except Exception as error:  # left pending, it would fail again every few seconds. Its text may hold a number
            log.error("an action on a case failed", verb=action.verb, cause=type(error).__name__)
            status = "refused"
            result = "It met a fault in dialwatch, and may not have taken effect."
        stored = [other for other in self.table.holding(action).actions if other.id == action.id]
        if stored and stored[0].status in ("pending", "waiting") and stored[0].status != status:
            with suppress(UserError):  # it is then still unfinished, and will be taken up again
                self.detector.record([(key_of(action), replace(stored[0], status=status, result=result))])
                if status == "refused" and action.verb != "rollback":
                    with suppress(UserError, OSError):
                        self._effects.send(action)


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename} cannot be written ({error.strerror})"
    return str(error)
