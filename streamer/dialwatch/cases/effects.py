"""Carrying an action out. Each sends how things stand by now, and not what the action said, so it may be repeated."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from dialwatch.blocks.table import BlockTable
from dialwatch.cases.case import Case
from dialwatch.cases.decisions import VERDICTS
from dialwatch.cases.detector import Detector
from dialwatch.cases.links import case_id
from dialwatch.cases.table import CaseTable
from dialwatch.cases.wording import SET_ASIDE, allowance_sentence, named, receipt_sentence
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.times import now_ms
from dialwatch.storage.blocks import Block, Lift, Target
from dialwatch.storage.cases import Action, Judged, Status, Subject
from dialwatch_core.attacks.totals import counted
from dialwatch_core.learning.labels import Label

_RANGE_RESULTS = {
    True: "{} is suspect for 30 days, so a line that calls it alerts sooner.",
    False: "{} raises no alert for 30 days.",
    None: "{} is judged by its calls again.",
}


class Effects:
    def __init__(self, table: CaseTable, detector: Detector) -> None:
        self._table = table
        self._detector = detector

    def send(self, action: Action) -> tuple[Status, str]:
        """An undo is carried out as the action that it undoes, which is then no longer in force."""
        case = self._table.holding(action)
        subject = next((other for other in case.actions if other.id == (action.undoes or action.id)), action)
        stands = subject in case.in_force
        if subject.verb in VERDICTS:
            allowed = self._allowed(case, subject) if subject.verb == "fraud" else []
            lifted = self._send_allowances(allowed) if allowed else ""
            status, result = self._send_verdict(case, subject)
            is_reversed = (subject.verb == "fraud") == stands  # a fraud, or a `normal` that is undone
            restored = self._restore_blocks(subject) if is_reversed else ""
            return status, " ".join(filter(None, (result, lifted, restored)))
        if subject.verb in ("allow", "disallow"):
            result = self._send_allowances(list(subject.subjects), subject)
            if not stands:  # to allow a line had given its attack's calls back to it
                self._send_attacks(subject)
                result = f"{result} {self._restore_blocks(subject)}".strip()
            return "done", result
        if subject.verb == "block":
            return "done", self._send_blocks(case, subject, action.author)
        if subject.verb == "unblock":
            return "done", self._lift_blocks(case, subject)
        if subject.verb == "rollback":
            version = self._detector.roll_back(int(action.text), action.id)
            return "done", f"It went live as version {version}. {SET_ASIDE}"
        return "done", ""

    def _send_verdict(self, case: Case, verdict: Action) -> tuple[Status, str]:
        """The attacks go last, since a label also bears on its line's attack."""
        left_out = set(verdict.left_out)
        taken_back = [one for action in case.actions for one in action.judged if one.alert in left_out]
        judged = list(dict.fromkeys([*verdict.judged, *taken_back]))
        receipts = [(one, *self._send_label(one)) for one in judged if one.line]
        ranges = self._send_ranges([one.range or verdict.name for one in judged if not one.line])

        has_attacks = self._send_attacks(verdict)

        own = [receipt for receipt in receipts if receipt[0] in verdict.judged]
        learned = [sentence for _, is_learned, sentence in own if is_learned]
        said = (learned or [sentence for _, _, sentence in own])[-1:]
        if learned and verdict.targets and verdict.id in {action.id for action in case.in_force}:
            lines = {one.line for one, is_learned, _ in own if is_learned}
            said.append(f"It was taught by the alerts of {counted(len(lines), 'line')}.")
        if not said and not ranges and has_attacks:
            return "done", "No line has an alert of its own to teach the model."
        if not said and not ranges:
            return "failed", "The model learned nothing, because the line behind the alert has been erased."
        return "done" if learned or ranges else "failed", " ".join(filter(None, dict.fromkeys([*said, *ranges])))

    def _send_attacks(self, action: Action) -> bool:
        """The verdicts that stand on those that it bears on. Returns whether there are any."""
        changed = {*action.attacks, *action.left_out}
        attacks: dict[bool | None, list[str]] = {}
        parts = list(self._table.holding(action).parts)
        for line in {one.line for one in action.judged if one.line and not one.alert}:
            # Workers take a label on a moment for one on any attack within a day.
            its = [part for case in self._table.of("line", line) for part in case.parts if part.line == line]
            changed.update(part.totals.id for part in its if part.verdict)
            parts += its
        for part in {part.totals.id: part for part in parts}.values():
            if part.totals.id in changed:
                attacks.setdefault(part.is_fraud if part.verdict else None, []).append(part.totals.id)
        for fraud, ids in attacks.items():
            self._detector.judge_attacks(ids, fraud)
        return bool(attacks)

    def _send_label(self, judged: Judged) -> tuple[bool, str]:
        stands, judged = self._table.verdict_on(judged) or (None, judged)
        fraud = stands is not None and stands.verb == "fraud"
        label = Label(judged.line, fraud, judged.alert or None, judged.at_ms, withdrawn=stands is None)
        actions = [action for case in self._table.around("line", judged.line) for action in case.actions]
        latest_ms = max((other.at_ms for other in actions if other.verb in (*VERDICTS, "undo")), default=0)
        return receipt_sentence(self._detector.judge(label, latest_ms))

    def _send_ranges(self, prefixes: list[str]) -> list[str]:
        """A sentence for each kind of outcome."""
        judged: dict[bool | None, list[str]] = {}
        for prefix in dict.fromkeys(prefixes):
            stands = self._table.verdict_on(Judged(range=prefix))
            fraud = stands[0].verb == "fraud" if stands else None
            self._detector.judge_range(prefix, fraud)
            judged.setdefault(fraud, []).append(prefix)
        which = {
            fraud: f"Each of {len(its):,} ranges" if its[1:] else f"Range {its[0]}" for fraud, its in judged.items()
        }
        return [_RANGE_RESULTS[fraud].format(what) * self._detector.is_live for fraud, what in which.items()]

    def _allowed(self, case: Case, verdict: Action) -> list[Subject]:
        """A hacked line that stayed on the allow-list could be raided again with no alert."""
        allowed = {("line", one.line) for one in case.incidents if one.held_by == "allow_list"}
        for subject in verdict.subjects:
            entries = [one for one in self._table.actions_on(*subject) if one.verb == "allow"]
            if any(subject in entry.subjects and entry.until_ms > now_ms() for entry in entries):
                allowed.add(subject)
        return [subject for subject in verdict.subjects if subject in allowed]

    def _send_allowances(self, subjects: list[Subject], cause: Action | None = None) -> str:
        entries = [self._table.allowance(*subject) for subject in subjects]
        entries = [entry if entry and entry.until_ms > now_ms() else None for entry in entries]
        for (_, name), entry in zip(subjects, entries, strict=True):
            self._detector.allow(name, entry.until_ms if entry else 0, bool(entry and entry.everything))
        if not any(entries):
            return "It is off the allow-list." if len(subjects) == 1 else f"Off the allow-list: {named(subjects)}."
        listed = [subject for subject, entry in zip(subjects, entries, strict=True) if entry]
        still = allowance_sentence(listed, any(entry and entry.everything for entry in entries))
        if other := next((entry for entry in entries if entry and not (cause and cause.id == entry.id)), None):
            still = f"{other.author}'s allowance stands. {still}"
        return f"On the allow-list: {named(listed)}. " * (len(subjects) > 1) + still

    def _send_blocks(self, case: Case, action: Action, author: str) -> str:
        blocks = [_with_lines(block_of(action, target), case) for target in action.blocked]
        if action not in case.in_force:
            self._detector.lift([block.id for block in blocks], author)
            return self._lifted(action, {block.id for block in blocks})
        self._detector.block(blocks)
        return "The gate now refuses them. Emergency calls pass."

    def _restore_blocks(self, action: Action) -> str:
        """The automatic blocks of its lines and accounts hold again, if whatever lifted them no longer stands.

        This server may not have read a lift yet, so it takes back those that it does not know of too.
        """
        table = self._detector.blocks()
        if table is None:
            return ""  # this process does not follow them
        blocks = [block for kind, name in action.subjects if kind != "model" for block in table.of(kind, name)]
        blocks = [block for block in blocks if block.automatic and block.until_ms > now_ms()]
        due = [block.id for block in blocks if not self._stays_lifted(block, table.lifts.get(block.id))]
        lifted = [name for name in due if name in table.lifts]
        if due:
            self._detector.restore(due)
        return "Its automatic block holds again." if lifted else ""

    def _stays_lifted(self, block: Block, lift: Lift | None) -> bool:
        subject = block.scope.subject
        actions = self._table.actions_on(*subject)
        later = [one for one in actions if subject in one.subjects and one.at_ms >= block.made_ms]
        verdicts = [one.verb for one in later if one.verb in VERDICTS]
        lifts = [one for one in later if one.verb == "unblock" and not one.automatic]
        allowance = self._table.allowance(*subject)
        return (
            (lift is not None and lift.cause == "removed")
            or any(block.id in one.lifts if one.lifts else block.scope in one.blocked for one in lifts)
            or verdicts[-1:] == ["normal"]
            or (allowance is not None and allowance.until_ms > now_ms())
        )

    def _lift_blocks(self, case: Case, action: Action) -> str:
        table = self._detector.blocks()
        if table is None:
            raise NoAnswer("the blocks are not known")
        if action in case.in_force:
            live = (block for target in action.blocked for block in table.on(target, now_ms()))
            lifted = action.lifts or [block.id for block in live if block.made_ms <= action.at_ms]  # as in format 2
            self._detector.lift(lifted, action.author)
            return self._lifted(action, lifted)
        blocks = [block for name in action.lifts if (block := table.blocks.get(name)) and block.until_ms > now_ms()]
        due = [block.id for block in blocks if self._is_still_wanted(block)]
        self._detector.restore(due)
        if not due:
            return "No block holds again, since it has run out or been undone, or the line has been cleared."
        return "The block holds again." if len(due) == 1 else f"{len(due):,} blocks hold again."

    def _is_still_wanted(self, block: Block) -> bool:
        if block.automatic:
            return not self._stays_lifted(block, None)
        made = origin_of(block, self._table)
        return made is None or made[1] in made[0].in_force

    def _lifted(self, action: Action, ids: Collection[str]) -> str:
        """Says so, and names any other block that still refuses the same calls."""
        table = self._detector.blocks() or BlockTable()
        others = [block for target in action.blocked for block in table.on(target, now_ms())]
        for kind, name in dict.fromkeys(target.subject for target in action.blocked if not target.callers):
            wider = (*table.of(kind, name), *(table.of("member", name) if kind == "line" else ()))
            others += [block for block in wider if not block.scope.is_narrow and table.is_live(block, now_ms())]
        if other := next((block for block in others if block.id not in ids and not block.report_only), None):
            return f"Calls are still refused, by {other.author}'s block of {other.kind} {other.target}."
        return "The block is lifted." if len(ids) == 1 else f"Its {len(ids):,} blocks are lifted."


def block_of(action: Action, target: Target) -> Block:
    """An action has one block at most on each subject, and on each of its callers."""
    kind, name = target.subject
    return Block(
        id=action.id if action.targets is None else f"{action.id}-{case_id(kind, name + target.callers)}",
        kind=kind,
        target=name,
        made_ms=action.at_ms,
        until_ms=action.until_ms,
        author=action.author,
        reason=action.text,
        all_calls=action.everything or kind == "range" or bool(target.callers),
        caller_id=target.caller_id,
        destination=target.destination,
        callers=target.callers,
    )


def origin_of(block: Block, table: CaseTable) -> tuple[Case, Action] | None:
    """The case on which it was made, and the action that made it."""
    for case in table.around(*block.scope.subject):
        for action in case.actions:
            if action.verb == "block" and block_of(action, block.scope).id == block.id:
                return case, action
    return None


def _with_lines(block: Block, case: Case) -> Block:
    if block.kind != "account":
        return block
    name = block.target
    lines = {part.line for part in case.parts if part.totals.account == name}
    lines.update(line for one in case.incidents if one.opening.name == name for line in one.opening.lines)
    return replace(block, lines=tuple(sorted(lines)))
