"""One partition's part in each command. It answers every one, and passes on to the learner those that concern it."""

from __future__ import annotations

import msgspec

from dialwatch.daemon.partition.inbox import Inbox, Item
from dialwatch.daemon.partition.output import PartitionOutput
from dialwatch.daemon.state.restore import Restore
from dialwatch.daemon.state.snapshots import Snapshotter
from dialwatch.daemon.transaction.outbox import are_full
from dialwatch.records import outputs
from dialwatch.records.messages import Reject
from dialwatch.records.times import format_time
from dialwatch.storage.schema import Command, ErasureMark, LearnerReport, Reply
from dialwatch_core.directory import Search, find_lines
from dialwatch_core.dossier import Dossiers, Query
from dialwatch_core.incidents.incident import Standing
from dialwatch_core.network import Link

MOST_ALLOWED_BYTES = 500_000


class Commands:
    def __init__(self, restored: Restore, output: PartitionOutput, link: Link, snapshotter: Snapshotter) -> None:
        self._checkpoint = restored.checkpoint
        self._output = output
        self._outbox = output.outbox
        self._engine = output.engine
        self._number = output.outbox.partition
        self._link = link
        self._snapshotter = snapshotter
        self._erased = restored.erased
        self._dossiers = Dossiers(output.engine)

    def obey(self, inbox: Inbox) -> None:
        """Those whose time has come."""
        for item in inbox.take(lambda item: item.is_due(self._number, self._checkpoint.offset)):
            self._take(item)
            if are_full([self._outbox]):
                return

    def _take(self, item: Item) -> None:
        command = item.content
        cluster = self._outbox.cluster
        is_old = item.is_before(cluster.control, self._checkpoint.old_commands)
        if isinstance(command, Command) and command.action == "forget":
            if item.message.topic() == cluster.erasures:
                self._erased.add(command.key, item.message.timestamp()[1])
            elif not item.is_before(cluster.control, self._checkpoint.inherited_commands or {}):
                command = Reject(0, "malformed", f"forget is obeyed only on topic {cluster.erasures}")
        if isinstance(command, Command) and (command.lasts or not is_old):
            reply = Reply(command.id, self._number)
            try:
                reply.json = self._carry_out(command)
            except _Refused as error:
                reply.error = str(error)
            self._outbox.reply(reply)
        elif isinstance(command, Reject) and self._number == 0 and not is_old:
            self._outbox.reject("command", command, item.message)

    def _carry_out(self, command: Command) -> bytes:
        """Returns the answer, as JSON."""
        engine = self._engine
        answer: object = None
        match command.action:
            case "explain":
                if found := engine.explain(command.subscriber):
                    return outputs.encode(found)
            case "dossier":
                answer = self._dossiers.of(command.subscriber, command.query or Query())
            case "lines":
                answer = find_lines(engine.windows, command.search or Search(), engine.partitions)
            case "allowed":
                answer = engine.allowed.everything
            case "allowed_habits":
                answer = engine.allowed.habits
            case "held":
                answer = [_held_record(standing) for standing in engine.held()]
            case "allow":
                answer = self._allow(command)
            case "judge":
                engine.judge(command.attacks, command.fraud)
            case "range_fraud" | "range_normal" | "range_withdrawn":
                self._judge_range(command.subscriber, command.action)
            case "forget":
                answer = self._forget(command)
            case "refresh":
                self._output.report_sample(engine.sample(whole_window=True), command)
            case _ if self._number == 0:
                self._outbox.report(LearnerReport(command=command))
        return msgspec.json.encode(answer)

    def _allow(self, command: Command) -> str | None:
        """Says if it is a line of this partition, or an account that this partition watches."""
        engine = self._engine
        name = command.subscriber
        entries = engine.allowed.habits if command.habits_only else engine.allowed.everything
        if command.until_ms and len(msgspec.json.encode(entries)) > MOST_ALLOWED_BYTES:
            raise _Refused(f"the allow-list is full, at {len(entries)} entries")
        engine.allow(name, command.until_ms, command.habits_only)
        self._keep_allow_list()
        holds_the_line = engine.windows.slot(name) is not None
        kind = "line" if holds_the_line else "account" if self._link.watch.knows(name) else None
        if command.until_ms:
            if kind:
                self._output.release(name, "allowed")
            if self._tells_the_watches(holds_the_line):
                self._link.send_allowed(name)
        return kind

    def _judge_range(self, prefix: str, action: str) -> None:
        if action == "range_normal":
            self._engine.give_back("range", prefix)
        if self._number == 0 and action == "range_withdrawn":
            self._link.send_range_withdrawal(prefix)
        elif self._number == 0:
            self._link.send_range_verdict(prefix, action == "range_fraud")

    def _forget(self, command: Command) -> bool:
        """Returns whether the line had a window here."""
        held = self._engine.forget(command.key)
        self._dossiers.forget()
        self._output.drain()  # so that no crossing follows the erasure
        offset = self._checkpoint.offset
        self._outbox.keep("erasure", ErasureMark(command.key, offset), f"{command.key}/{offset}")
        self._keep_allow_list()
        self._snapshotter.renew()
        if self._tells_the_watches(held):
            self._link.send_erasure(command.key)
        self._outbox.report(LearnerReport(command=command))  # after any example or sample that held the subscriber
        return held

    def _tells_the_watches(self, holds_the_line: bool) -> bool:
        """The line's own partition does, after its sightings. So does partition 0, should none hold it."""
        return holds_the_line or self._number == 0

    def _keep_allow_list(self) -> None:
        self._outbox.keep("allowed", self._engine.allowed.everything)
        self._outbox.keep("allowed_habits", self._engine.allowed.habits)


class _Refused(Exception):
    """Its text is the reply's error."""


def _held_record(held: Standing) -> dict[str, object]:
    return {"subscriber": held.name, "at": format_time(held.at_ms), "at_risk": held.at_risk, "held_by": held.held_by}
