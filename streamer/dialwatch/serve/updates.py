"""The jobs that keep the gate's blocks, policy and prices up to date."""

from __future__ import annotations

import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import product

import structlog
from msgspec.structs import replace

from dialwatch.blocks import manual
from dialwatch.blocks.table import BlockTable, write
from dialwatch.cases.policies import Policies
from dialwatch.kafka import topics
from dialwatch.kafka.agreement import Disagreement, require_same_reading
from dialwatch.kafka.cluster import Unreachable
from dialwatch.kafka.rates import RatesTopic
from dialwatch.records.times import now_ms
from dialwatch.serve.context import Context
from dialwatch.serve.jobs import Job
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.policy.policy import Policy

WATCH_SECONDS = 1.0
SHARE_SECONDS = 0.25
OUT_OF_TOUCH_SECONDS = 30.0  # longer than a leader's election, or a dead worker's open transaction
COUNT_SECONDS = 15.0
COUNTED_AT_ONCE = 200
TIDY_SECONDS = 3600.0

log = structlog.get_logger()


def jobs_of_the_gate(context: Context, own_deck: Tariff, policies: Policies) -> dict[str, Job]:
    """Each process that has a gate runs these."""
    return {
        "blocks": partial(follow_blocks, context),
        "callbacks": partial(share_calls_for_help, context),
        "profiles": PolicyFollower(context, policies).run,
        "rates": partial(follow_rates, context, own_deck),
    }


def follow_blocks(context: Context, stop: threading.Event) -> None:
    """The gate has the table only while that is up to date: a block that nobody can lift must not hold."""
    cluster = context.cluster
    cluster.require(read=[cluster.blocks], write=[cluster.blocks])
    topics.ensure(cluster, only=cluster.blocks)
    table = BlockTable()
    with closing(table.topic(cluster).follow()) as topic:
        try:
            while not stop.is_set():
                topic.poll(0.1)
                topic.tail.check()
                if topic.tail.silent_seconds > OUT_OF_TOUCH_SECONDS:
                    raise Unreachable(f"topic {cluster.blocks} cannot be read, so the gate lets every call through")
                if context.gate.table is None and topic.tail.is_caught_up:
                    context.gate.table = table
                    log.info("the gate has the blocks", blocks=len(table.blocks))
        finally:
            context.gate.table = None


class PolicyFollower:
    """Like a block, a policy that nobody can change must not hold. It outlasts a short outage."""

    def __init__(self, context: Context, policies: Policies) -> None:
        self._context = context
        self._policies = policies
        self._heard = time.monotonic()

    def run(self, stop: threading.Event) -> None:
        context = self._context
        try:
            while not stop.is_set():
                live = self._policies.fresh()
                self._heard = time.monotonic()
                if live.policy is not context.gate.policy:
                    context.gate.policy = live.policy
                    log.info("the gate has the policy", version=live.number)
                context.has_policy.set()
                stop.wait(WATCH_SECONDS)
        finally:
            if time.monotonic() - self._heard > OUT_OF_TOUCH_SECONDS:
                context.gate.policy = Policy()


def share_calls_for_help(context: Context, stop: threading.Event) -> None:
    while not stop.wait(SHARE_SECONDS):
        table = context.gate.table
        if table and (changes := context.gate.callbacks.unshared(table)):
            write(context.cluster, changes)


def complete_accounts(context: Context, stop: threading.Event) -> None:
    """The workers know only the lines that an attack has used. Add the others, as a block by hand does."""
    searched: set[str] = set()
    while not stop.wait(WATCH_SECONDS):
        if table := context.gate.table:
            live = [block for block in table.of_kind("account") if block.automatic and table.is_live(block, now_ms())]
            for block in [block for block in live if block.id not in searched]:
                lines = manual.every_line_under(context.cluster, block)
                if table.blocks.get(block.id) is block and not set(lines) <= set(block.lines):
                    write(context.cluster, [(f"block/{block.id}", replace(block, lines=lines))])
            searched = {block.id for block in live}


def look_after_blocks(context: Context, stop: threading.Event) -> None:
    """Count the blocks for Prometheus, and delete those that ended long ago."""
    tidy_at = 0.0
    while not stop.wait(COUNT_SECONDS if tidy_at else 0.1):
        table = context.gate.table
        counts = _count(table) if table else Counter()
        for labels in product(("line", "account", "range"), ("manual", "automatic", "report_only")):
            context.metrics.blocks.labels(*labels).set(counts[labels])
        if table and time.monotonic() >= tidy_at:
            tidy_at = time.monotonic() + TIDY_SECONDS
            if changes := list(table.tidy(now_ms())):
                write(context.cluster, changes)


def _count(table: BlockTable) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    at_ms = now_ms()
    for i, block in enumerate(list(table.blocks.values())):
        if table.is_live(block, at_ms):
            counts[
                block.kind, "report_only" if block.report_only else "automatic" if block.automatic else "manual"
            ] += 1
        if i % COUNTED_AT_ONCE == 0:
            time.sleep(0.002)  # so that the gate does not wait for the interpreter
    return counts


def follow_rates(context: Context, own: Tariff, stop: threading.Event) -> None:
    """Price as the workers do, or by the `own` deck while they publish none. End `serve` if they read differently."""
    cluster = context.cluster
    if not context.has_prices.is_set():
        context.gate.use(own)
    cluster.require(read=[cluster.rates])  # or a hidden deck would pass for none
    topic = RatesTopic(cluster)
    has_changed = True
    live_id = None
    tariff = own
    while not stop.is_set():
        if has_changed:
            group = topic.settings()
            try:
                require_same_reading(cluster, group)
            except Disagreement as error:
                return context.fail(error)
            live = topic.live()
            if live is None:
                tariff = own
            elif live.id != live_id:
                tariff = topic.tariff(live)
                log.info("rate deck in use", checksum=live.checksum)
            live_id = live.id if live else None
            context.gate.use(tariff, group)
        context.has_prices.set()
        has_changed = not stop.wait(WATCH_SECONDS) and topic.reload()
