"""Mistakes to plant in the daemon, to show that the schedules find them. Each replaces one function."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from confluent_kafka import Message

from dialwatch.daemon import takeover
from dialwatch.daemon.partition import inbox
from dialwatch.daemon.state import restore
from dialwatch.daemon.transaction import commit, producer
from dialwatch.kafka import tail
from dialwatch.kafka.cluster import offset_of


def _forget_after_abort(self: commit.Committer) -> None:
    sending = self._sending
    self._sending = []
    if sending:
        self._transactions.end()
    for outbox, sent in sending:
        outbox.remove(sent)


def _assume_aborted(self: producer._Producer, commits: object) -> bool:
    self._insist(self._client.init_transactions)
    return False


def _take_repeats(
    self: tail._Buffer, messages: list[Message], sizes: Any, end: int, add: Any = tail._Buffer.add
) -> bool:
    for i, message in enumerate(messages):
        self.fetched = offset_of(message)
        add(self, [message], sizes[i : i + 1], -1)
    return add(self, [], sizes[:0], end)


def _note_labels_as_read(self: inbox.Inbox, source: int) -> None:
    self.done[source] = self.read[source]


BUGS: dict[str, tuple[object, str, Any]] = {
    "forget-after-abort": (commit.Committer, "finish", _forget_after_abort),
    "assume-aborted": (producer._Producer, "take_over", _assume_aborted),
    "take-repeats": (tail._Buffer, "add", _take_repeats),
    "resume-unchecked": (takeover.Takeovers, "_resume", lambda self, source, kept, cancel: kept),
    "no-replay": (restore.Restore, "_replay", lambda *_: None),
    "labels-done-when-read": (inbox.Inbox, "_note_done", _note_labels_as_read),
}


def planted(name: str) -> AbstractContextManager[object]:
    return patch.object(*BUGS[name])
