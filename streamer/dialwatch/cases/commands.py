"""What the command line does about cases. It needs no `serve`."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaException
from msgspec.structs import replace

from dialwatch.cases import topic
from dialwatch.cases.case import Case
from dialwatch.cases.casework import Casework
from dialwatch.cases.copies import verdict_on_shared
from dialwatch.cases.erasure import CaseErasure, erasure_of
from dialwatch.cases.group import Group, stand
from dialwatch.cases.health import GroupHealth, health_of
from dialwatch.cases.scope import Choice, to_be_seen
from dialwatch.cases.table import CaseTable, key_of
from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.requests import NoAnswer, RequestClient, ask
from dialwatch.records.times import now_ms
from dialwatch.settings import spans
from dialwatch.storage.cases import Action, Judged, Kind, Verb
from dialwatch.storage.schema import Receipt
from dialwatch_core.calls import SECOND
from dialwatch_core.learning.labels import Label

RECEIPT_SECONDS = 20.0
JUDGING_SECONDS = 120.0


def cases_now(cluster: Cluster) -> tuple[CaseTable, GroupHealth]:
    cluster.require(read=[*topic.sources(cluster), cluster.replies], describe=[cluster.state])
    table = topic.read_cases(cluster)
    with RequestClient(cluster, on_heartbeat=partial(stand, table)).listening(recent=True) as client:
        client.catch_up()
    return table, health_of(client.heartbeats, now_ms(), spans.seconds(cluster.settings.serve.quiet_feed) * SECOND)


def cases_if_readable(cluster: Cluster) -> CaseTable:
    """For a command that needs no permission on them."""
    with suppress(UserError, KafkaException):
        return topic.read_cases(cluster)
    return CaseTable()


def send_label(cluster: Cluster, label: Label, author: str) -> Receipt | str:
    """Returns its receipt, or else why there is none. To send it takes no more than the right to write labels."""
    cluster.require(write=[cluster.topics.labels])
    cluster.partitions_of(cluster.topics.labels)
    client = RequestClient(cluster)
    unheard = f"{cluster.replies} cannot be read"
    if not {cluster.replies, cluster.state} <= cluster.partition_counts().keys():
        client.send_label(label, {topic.AUTHOR: author})
        return unheard

    def has_no_worker() -> bool:
        return client.tail.is_caught_up and not client.heartbeats.fresh(now_ms())

    with client.listening(recent=True):
        origin = client.send_label(label, {topic.AUTHOR: author})
        try:
            receipt = client.receipt(origin, RECEIPT_SECONDS, has_no_worker)
        except KafkaException:
            return unheard
    return receipt or ("no worker is running" if has_no_worker() else "the workers have not come to it yet")


def new_action(kind: Kind, name: str, verb: Verb, author: str, **details: Any) -> Action:
    return Action(uuid.uuid4().hex, kind, name, verb, author, now_ms(), **details)


@contextmanager
def noted(cluster: Cluster, action: Action) -> Iterator[None]:
    """Keep what a command does with its case, if we may write to the topic of cases.

    It is kept first, as pending, so that the case shows it even if the command is interrupted. A `serve` finishes it.
    """
    _keep(cluster, action, replace(action, status="pending"))
    try:
        yield
    except (UserError, KafkaException) as error:
        if not isinstance(error, NoAnswer):  # which leaves the command queued
            drop(cluster, action)
        raise
    _keep(cluster, action, action)


def drop(cluster: Cluster, action: Action) -> None:
    _keep(cluster, action, None)


def _keep(cluster: Cluster, action: Action, record: Action | None) -> None:
    with suppress(UserError, KafkaException):
        topics.ensure(cluster, only=cluster.cases)
        topic.write(cluster, [(key_of(action), record)])


def judge_range(cluster: Cluster, prefix: str, fraud: bool, author: str) -> None:
    """It also decides the range's case, if the cases can be read."""
    action = new_action("range", prefix, "fraud" if fraud else "normal", author, judged=(Judged(),))
    case = cases_if_readable(cluster).find("range", prefix)
    shown = case.current.incidents if case.current else ()
    action = verdict_on_shared(case, [one for one in shown if one.judged.range == prefix], action)
    with noted(cluster, action):
        ask(cluster, f"range_{action.verb}", subscriber=prefix)
        if action.attacks:
            ask(cluster, "judge", attacks=list(action.attacks), fraud=fraud)


def allow(cluster: Cluster, name: str, until_ms: int, everything: bool, author: str) -> Kind | None:
    """0 takes it off the list. Returns what the workers know it as, if they do. A typo makes no case."""
    kind = cases_if_readable(cluster).kind_of(name)
    action = new_action(
        kind, name, "allow" if until_ms else "disallow", author, until_ms=until_ms, everything=everything
    )
    with noted(cluster, action):
        answers = ask(cluster, "allow", subscriber=name, until_ms=until_ms, habits_only=not everything).values()
    if kind == "account" or "line" in answers:
        return kind
    drop(cluster, action)
    if "account" not in answers:
        return None
    action = replace(action, kind="account")
    _keep(cluster, action, action)
    return "account"


def case_named(table: CaseTable, name: str) -> Case:
    if (case := table.get(name.strip())) is None or case.kind == "model":
        raise UserError(f"there is no case {name}: `dialwatch cases` shows their ids")
    return case


def judge_case(cluster: Cluster, name: str, verb: Verb, author: str, left_out: Collection[str]) -> tuple[Case, Action]:
    """As the page does. Returns the case and the verdict, as they stand afterwards."""
    with _following(cluster) as group, closing(Casework(group.table, group)) as casework:
        case = case_named(group.table, name)
        if strangers := sorted(set(left_out).difference(case.lines)):
            raise UserError(f"nothing was changed, since the case has no line {strangers[0]}")
        action = casework.act(case, verb, author, case.step, Choice(set(to_be_seen(case)), left_out))
        casework.confirm([action], JUDGING_SECONDS)
        return group.table.holding(action), group.table.record(key_of(action)) or action


@contextmanager
def _following(cluster: Cluster) -> Iterator[Group]:
    """The group, once its cases are loaded and its workers have had the time to be heard."""
    group = Group(cluster, lambda: None)
    stop = threading.Event()
    with ThreadPoolExecutor(3, "following") as threads:
        jobs = [threads.submit(job, stop) for job in (group.follow_cases, group.follow_alerts, group.follow_replies)]
        try:
            while not group.has_heard:
                for job in wait(jobs, 0.02, FIRST_EXCEPTION).done:
                    job.result()
            yield group
        finally:
            stop.set()


def erase(cluster: Cluster, name: str, typed: str) -> CaseErasure:
    """Erase a subscriber from the cases. `typed` is another spelling, which notes may have."""
    erasure = erasure_of(topic.read_stored(cluster), name, {name, typed})
    topic.write(cluster, erasure.changes)
    return erasure
