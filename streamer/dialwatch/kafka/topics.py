"""The topics that a group needs, and making those that are missing."""

from __future__ import annotations

import time

from confluent_kafka import KafkaException

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster
from dialwatch.kafka.creation import Need, create
from dialwatch_core.windows.shape import Shape

_DAY_MS = 86_400_000

# Short segments let the cleaner keep up, which bounds both the topics and the time to read them.
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "600000",
    "segment.bytes": str(50 << 20),  # the least that Confluent Cloud takes
    "min.cleanable.dirty.ratio": "0.2",
    "max.compaction.lag.ms": str(_DAY_MS),
    "delete.retention.ms": "3600000",
}


def call_retention_ms(cluster: Cluster, shape: Shape) -> int:
    """Enough to rebuild the windows from the calls alone."""
    return (shape.window_minutes + cluster.settings.policy.horizon(shape)) * 60_000 + _DAY_MS


def needs(cluster: Cluster, shape: Shape, existing: dict[str, int]) -> dict[str, Need]:
    topics = cluster.topics
    default = cluster.settings.partitions
    n = existing.get(cluster.keyed_calls, default)
    calls = Need(default, {"retention.ms": str(max(call_retention_ms(cluster, shape), 7 * _DAY_MS))})
    week = {"retention.ms": str(7 * _DAY_MS), "segment.ms": str(_DAY_MS)}
    return {
        topics.calls: calls._replace(partitions=1) if cluster.settings.merges_legs else calls,  # legs must meet
        cluster.keyed_calls: calls,
        topics.labels: Need(1, {"retention.ms": str(90 * _DAY_MS)}),
        topics.alerts: Need(default, {"retention.ms": str(90 * _DAY_MS)}),
        topics.dead_letters: Need(1, {"retention.ms": str(30 * _DAY_MS)}),
        **({topics.scores: Need(default, {})} if topics.scores else {}),
        cluster.state: Need(n, _COMPACTED),
        cluster.snapshots: Need(n, _COMPACTED),
        cluster.models: Need(1, _COMPACTED),
        cluster.learner: Need(1, week),
        cluster.control: Need(1, week | calls.config),  # an erasure must last as long as the calls that it erased
        cluster.replies: Need(1, {"retention.ms": "3600000", "segment.ms": "600000"}),
    }


def optional_needs(cluster: Cluster, existing: dict[str, int]) -> dict[str, Need]:
    """Topics that a group can run without, since its permissions may date from a release that had none of them."""
    call_partitions = existing.get(cluster.keyed_calls, cluster.settings.partitions)
    return {
        cluster.rates: Need(1, _COMPACTED),
        cluster.sightings: Need(call_partitions, {"retention.ms": str(7 * _DAY_MS), "segment.ms": str(_DAY_MS)}),
        cluster.suspects: Need(1, _COMPACTED),
        cluster.totals: Need(1, _COMPACTED | {"cleanup.policy": "compact,delete", "retention.ms": str(90 * _DAY_MS)}),
        cluster.blocks: Need(1, _COMPACTED),
        cluster.cases: Need(1, _COMPACTED),
        cluster.range_alerts: Need(1, {"retention.ms": str(90 * _DAY_MS)}),
    }


def ensure(cluster: Cluster, shape: Shape, only: str | None = None) -> dict[str, int]:
    """Make the topics that are needed, or `only` one, which may be optional. Returns every topic's partitions."""
    existing = cluster.partition_counts()
    wanted = needs(cluster, shape, existing)
    if only:
        wanted = {only: (wanted | optional_needs(cluster, existing))[only]}
    if missing := [name for name in wanted if name not in existing]:
        cluster.require(describe=missing)  # or they may only be hidden
        if not cluster.settings.create_topics:
            raise UserError(f"create_topics is off, and these topics are missing: {', '.join(missing)}")
        create(cluster, {name: wanted[name] for name in missing})
        made = missing
        deadline = time.monotonic() + 6 * PATIENCE_SECONDS  # a busy broker is slow to hear of new topics
        while missing := [name for name in missing if name not in existing]:
            if time.monotonic() > deadline:
                raise UserError(f"topic {missing[0]} was created but cannot be seen")
            time.sleep(0.1)
            existing = cluster.partition_counts()
        _await_leaders(cluster, [(name, number) for name in made for number in range(existing[name])], deadline)
    if only is None:
        check_partitions(cluster, existing)
    return existing


def _await_leaders(cluster: Cluster, sources: list[tuple[str, int]], deadline: float) -> None:
    """A leader that is not ready refuses a first batch, which a second then overtakes."""
    while True:
        try:
            cluster.ends(sources)
            return
        except KafkaException:  # such as from a broker that has yet to hear of the topic
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def check_partitions(cluster: Cluster, existing: dict[str, int]) -> None:
    calls = existing.get(cluster.keyed_calls)
    for topic in (cluster.state, cluster.snapshots):
        if calls and existing.get(topic, calls) != calls:
            raise UserError(partitions_changed(cluster, existing[topic], calls))


def partitions_changed(cluster: Cluster, was: int, now: int) -> str:
    return (
        f"{cluster.keyed_calls} has {now} partitions and this group's state has {was}, so subscribers have moved: "
        "export the model, then start a new `group` from it with rekey = true"
    )
