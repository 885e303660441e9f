"""Asking the running group for something. It goes through Kafka, so Kafka's permissions decide who may."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import msgspec

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.members import format_1_workers
from dialwatch.kafka.replies import RepliesReader
from dialwatch.kafka.writing import Outgoing, Writer
from dialwatch.storage.envelope import pack
from dialwatch.storage.schema import LEARNER, Command, Reply

ANSWER_SECONDS = 45  # enough for a dead worker's partitions to find another
_OF_PARTITIONS = (
    *("explain", "dossier", "allow", "allowed", "allowed_habits", "held", "judge"),
    *("range_fraud", "range_normal", "range_withdrawn"),
)


def answering(action: str, partitions: Iterable[int]) -> set[int]:
    """Who answers a command: every call partition, and the LEARNER where the action concerns it."""
    return {*partitions} if action in _OF_PARTITIONS else {*partitions, LEARNER}


def answers_of(replies: dict[int, Reply]) -> dict[int, Any]:
    if errors := [reply.error for reply in replies.values() if reply.error]:
        raise UserError(errors[0])
    return {partition: msgspec.json.decode(reply.json) for partition, reply in replies.items()}


def ask(cluster: Cluster, action: Any, **details: Any) -> dict[int, Any]:
    """Each part's answer."""
    cluster.require(read=[cluster.replies], write=[cluster.control], describe=[cluster.state])
    if format_1_workers(cluster):
        raise UserError("the group's workers are of an earlier release: upgrade them, or use that release's command")
    command = Command(uuid.uuid4().hex, action, **details)
    expected = answering(action, (partition for _, partition in cluster.partitions_of(cluster.state)))
    replies: dict[int, Reply] = {}
    with closing(RepliesReader(cluster)) as reader:
        Writer(cluster).write([Outgoing(cluster.control, None, pack("command", command))])
        deadline = time.monotonic() + ANSWER_SECONDS
        while expected - replies.keys():
            if time.monotonic() > deadline:
                raise UserError(
                    f"{len(replies)} of {len(expected)} parts of group {cluster.settings.group} answered in "
                    f"{ANSWER_SECONDS} s: is the daemon running, ready and caught up? The command stays queued"
                )
            for reply, _, _ in reader.poll(0.05):
                if isinstance(reply, Reply) and reply.command == command.id:
                    replies[reply.partition] = reply
    return answers_of(replies)
