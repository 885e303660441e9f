"""The two groups of a trial: their settings and traffic, and what is checked of each."""

import secrets
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, Message, TopicPartition

from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.offline import training
from dialwatch.settings import settings_from
from dialwatch.simulator import Traffic, simulate
from dialwatch.storage import envelope
from tools.broker import ThreeBrokers
from tools.chaos import checker, outcomes, policies
from tools.chaos.checker import Findings
from tools.chaos.feed import Feeder, Record, planted_records, records_of
from tools.chaos.fleet import Fleet, metrics_of, total
from tools.chaos.forked import Forked
from tools.chaos.outside import Analyst, Receiver, Switch, addresses
from tools.chaos.planted import plant
from tools.chaos.processes import QUICK_FAILOVER, until
from tools.permissions import documented

WORKERS = 3
SERVERS = 2
PARTITIONS = 4
FAULTS_TO_A_PLANTING = 5
SETTLING_SECONDS = 180
UNHURRIED = {"fetch.wait.max.ms": 250}  # or the empty fetches of some 60 readers would keep two cores busy


class Group:
    """What both have. `prepare` makes its traffic, topics and users, and `start` its processes."""

    days: float
    window_minutes: int
    block_cap: int

    def __init__(self, kafka: ThreeBrokers, folder: Path, name: str, protocol: str, rekey: bool) -> None:
        self.kafka = kafka
        self.folder = folder
        self.name = name
        self.rekey = rekey
        self.stack = ExitStack()
        self.fleets: list[Fleet] = []
        self.settings: dict[str, Any] = {
            "brokers": kafka.bootstrap,
            "group": name,
            "topics": {kind: f"{name}.{kind}" for kind in ("calls", "labels", "alerts", "dead_letters", "scores")},
            "partitions": PARTITIONS,
            "rekey": rekey,
            "window": f"{self.window_minutes}m",
            "label_horizon": "4d",
            "max_in_progress": "1d",
            "commit_interval": "500ms",
            "snapshot_interval": "3s",
            "refresh_every": "2h",
            "refresh_pause": "15s",
            "actions": {"block_over": 5, "blocks_an_hour": self.block_cap},
            "kafka": QUICK_FAILOVER | UNHURRIED,
        }
        if protocol == "consumer":  # under which the broker sets the session
            timeout = QUICK_FAILOVER["transaction.timeout.ms"]
            self.settings["kafka"] = {"group.protocol": protocol, "transaction.timeout.ms": timeout} | UNHURRIED

    def close(self) -> None:
        self.stack.close()

    def simulate(self, lines: int, faults: int, seed: int, with_raids: bool) -> Traffic:
        """Traffic that ends just before now, so that its last day is recent enough to block."""
        last = int(time.time()) - 3600
        first = last - int(self.days * 86400)
        delay = self.days / 50
        traffic = simulate(lines, self.days, seed=seed, start=1000 * first, fraud_share=0.06, label_delay_days=delay)
        self.planted = plant(first, last, max(faults // FAULTS_TO_A_PLANTING, 3), seed, with_raids)
        self.records = records_of(traffic, seed, with_answers=with_raids) + planted_records(self.planted)
        return traffic

    def start_workers(self, settings: dict[str, Any], module: str) -> None:
        self.workers = self.supervise(Fleet("run", WORKERS, partial(Forked, self.folder, settings, module)))

    def signed_in(self, role: str, cluster: Cluster, rows: list[str]) -> dict[str, Any]:
        """The settings for TLS, and for a user with just these rows of the manual's permissions."""
        table = documented(cluster)
        client = self.kafka.add_user(f"{self.name}-{role}", {permission for row in rows for permission in table[row]})
        return self.settings | {"brokers": client.pop("bootstrap.servers"), "kafka": self.settings["kafka"] | client}

    def supervise(self, fleet: Fleet) -> Fleet:
        self.stack.callback(fleet.end)
        self.fleets.append(fleet)
        return fleet

    def feed(self, seconds_left: Callable[[], float]) -> None:
        self.feeder = Feeder(self.kafka.bootstrap, self.name, self.records, seconds_left, self.divert, self.rekey)
        self.feeder.start()

    def divert(self, record: Record) -> bool:
        return False

    def settle(self) -> None:
        self.feeder.join(SETTLING_SECONDS)
        if self.feeder.is_alive() or self.feeder.failures:
            raise RuntimeError(f"the feed of {self.name} was not all sent: {self.feeder.failures[:1]}")
        self.await_the_end(self.name, self.workers, ["calls", *["rekeyed"] * self.rekey])

    def await_the_end(self, group: str, workers: Fleet, inputs: list[str]) -> None:
        """Until the group has committed all that these topics hold, and nothing waits in a worker."""
        bootstrap = self.kafka.bootstrap

        def has_committed(consumer: Consumer, topic: str) -> bool:
            """A transaction's marker may be the last offset, and the group need not commit past that."""
            ends = checker.ends_of(bootstrap, topic)
            places = consumer.committed([TopicPartition(topic, partition) for partition in ends], SETTLING_SECONDS)
            return all(max(place.offset, 0) >= ends[place.partition] - (topic.endswith("rekeyed")) for place in places)

        def is_idle() -> bool:
            texts = [metrics_of(worker) for worker in workers.processes]
            waiting = (f"dialwatch_{name}" for name in ("lag_calls", "lag_sightings", "labels_waiting"))
            is_ready = all(total(text, "dialwatch_ready") for text in texts)
            return is_ready and not any(total(text, name) for name in waiting for text in texts)

        with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": group, "log_level": 0})) as consumer:
            for kind in inputs:
                topic = f"{self.name}.{kind}"
                until(partial(has_committed, consumer, topic), f"{group} to read {topic}", SETTLING_SECONDS, 0.3)
        until(is_idle, f"group {group} to be idle", SETTLING_SECONDS, 0.3)

    def read(self, kind: str) -> list[Message]:
        return checker.read(self.kafka.bootstrap, f"{self.name}.{kind}")

    def values(self, kind: str) -> list[Any]:
        return checker.values(self.kafka.bootstrap, f"{self.name}.{kind}")

    def check_topics(self, found: Findings, learned: bool) -> tuple[list[Message], list[Any], list[Any]]:
        """Returns the calls, the alerts and the range alerts."""
        calls = self.read("calls")
        keyed = self.read("rekeyed") if self.rekey else calls
        bad = checker.check_rekeyed(found, calls, keyed) if self.rekey else []
        bad += checker.check_calls(found, keyed, self.values("scores"), self.window_minutes)
        checker.check_counts(found, self.kafka.bootstrap, self.name, keyed)
        known = {message.key() or b"" for message in keyed}
        bad += checker.check_labels(found, self.kafka.bootstrap, self.name, self.read("labels"), known, learned)
        checker.check_dead_letters(found, bad, self.values("dead_letters"))
        blocks = self.read("blocks")  # before the alerts, which are committed no later than their blocks
        alerts = self.values("alerts")
        range_alerts = self.values("alerts.ranges")
        checker.check_incidents(found, alerts)
        checker.check_incidents(found, range_alerts)
        outcomes.check_wangiri(found, self.planted, range_alerts)
        outcomes.check_totals(found, self.planted, keyed, self.read("totals"))
        outcomes.check_blocks(found, self.planted, blocks, alerts, self.block_cap)
        return calls, alerts, range_alerts


class Learning(Group):
    """It learns, follows calls in progress and blocks, and has `serve` beside it. Its traffic spans under a day."""

    days = 0.85
    window_minutes = 1440  # so that no stall makes a call too late for the window, and so for the planted outcomes
    block_cap = 10_000

    def prepare(self, faults: int, seed: int) -> None:
        traffic = self.simulate(max(10 * faults, 300), faults, seed, with_raids=True)
        self._judged = {label.subscriber for label in traffic.labels}
        self._cluster = cluster = _with_topics(self.settings)
        rows = ["run", "and with topics.scores", *["and with rekey"] * self.rekey]
        self._of_workers = self.signed_in("worker", cluster, rows)
        self._of_servers = self.signed_in("serve", cluster, ["serve", "and with notify", "and with the review page"])

    def start(self, seed: int, module: str) -> None:
        self.administrators = self.stack.enter_context(closing(policies.Administrators(self._cluster, seed)))
        self.start_workers(self._of_workers, module)
        self.receiver = self.stack.enter_context(closing(Receiver(seed)))
        token = secrets.token_hex(16)
        settings = self._of_servers
        settings["serve"] = {"address": "127.0.0.1:0", "switch_token": token, "session_secret": secrets.token_hex(32)}
        settings["serve.proxy"] = {"addresses": ["127.0.0.1"], "role": "analyst"}
        settings["notify.hook"] = self.receiver.settings
        self.servers = self.supervise(Fleet("serve", SERVERS, partial(Forked, self.folder, settings, command="serve")))
        self.switch = self.stack.enter_context(closing(Switch(self.servers, token, seed)))
        raided = [line for pair in zip(self.planted.raided_live, self.planted.raided, strict=True) for line in pair]
        self.analyst = self.stack.enter_context(closing(Analyst(self.servers, raided, seed)))

    def divert(self, record: Record) -> bool:
        """Half of the lines that nobody judges have their calls posted. A verdict could overtake such a call."""
        line = record.key or ""
        is_posted = line not in self._judged and zlib.crc32(line.encode()) % 2 == 0 and record.is_usable
        if is_posted:
            self.switch.waiting.append(record.value)
        return is_posted

    def settle(self) -> None:
        self.feeder.join(SETTLING_SECONDS)
        until(lambda: not self.switch.waiting, "the switch to post its calls", SETTLING_SECONDS)
        until(lambda: self.analyst.notes, "the analyst to have done something", SETTLING_SECONDS)
        until(lambda: self.administrators.added, "the policy to have been changed", SETTLING_SECONDS)
        self.analyst.close()
        self.administrators.close()
        super().settle()

    def check(self) -> Findings:
        found = Findings()
        calls, alerts, range_alerts = self.check_topics(found, learned=True)
        outcomes.check_raids(found, self.planted, alerts)
        outcomes.check_calls_in_progress(found, self.planted, self.kafka.bootstrap, self.name)
        topic = self.administrators.topic
        topic.reload()
        in_use = [total(metrics_of(worker), "dialwatch_policy_version") for worker in self.workers.processes]
        policies.check_changes(found, self.administrators.added, topic.policy(topic.live).lines)
        policies.check_versions(found, topic.number, len(in_use), in_use)
        policies.check_breaches(found, self.planted, alerts)
        outcomes.check_posts(found, self.switch.acknowledged, calls)
        cases = self.read("cases")
        outcomes.check_webhooks(found, alerts + range_alerts, cases, self.receiver.alerts_told())
        outcomes.check_cases(found, alerts + range_alerts, cases)
        outcomes.check_actions(found, self.analyst.notes, self.analyst.judged, cases, self.read("labels"))
        asked = [*self.planted.raided, *(lines[0] for lines in self.planted.wangiri.values())]
        until(lambda: len(addresses(self.servers)) == SERVERS, "serve to listen")
        for address in addresses(self.servers):
            outcomes.check_gate(found, self.planted, self.switch.refused(address, asked))
        return found


class Frozen(Group):
    """Its model and policy are fixed, so its alerts must be an undisturbed run's. Its traffic outlasts the windows."""

    days = 8.0
    window_minutes = 2 * 1440
    block_cap = 3

    def prepare(self, faults: int, seed: int) -> None:
        traffic = self.simulate(max(3 * faults // 2, 120), faults, seed, with_raids=False)
        settings = settings_from(self.settings)
        calls = traffic.calls()
        gathered = training.gather(settings.shape, [calls], traffic.labels, int(calls.ends.max()))
        model = self.folder / f"{self.name}.model"
        envelope.save_model(training.fit(gathered, settings.training)[0], model)
        policy = self.folder / f"{self.name}.policy.toml"
        policy.write_text(policies.OF_EVERYBODY)
        self.settings |= {"model": str(model), "frozen": True, "budget": 40, "policy": str(policy)}
        _with_topics(self.settings)

    def start(self, seed: int, module: str) -> None:
        """It uses the plain listeners. Handshakes are much of the cost of a fault, and one group tests them."""
        self.start_workers(self.settings, "tools.chaos.repeatable" if module == "dialwatch" else module)

    def settle(self) -> None:
        """The undisturbed group reads the calls in the order in which this one counted them."""
        super().settle()
        calm = f"{self.name}-calm"
        source = "rekeyed" if self.rekey else "calls"
        names = {"calls": f"{self.name}.{source}", "labels": f"{self.name}.labels"}
        names |= {kind: f"{calm}.{kind}" for kind in ("alerts", "dead_letters")}
        settings = self.settings | {"group": calm, "topics": names, "rekey": False, "kafka": UNHURRIED}
        _with_topics(settings)
        alone = self.supervise(Fleet("run", 1, partial(Forked, self.folder, settings, "tools.chaos.repeatable")))
        self.await_the_end(calm, alone, [source])

    def check(self) -> Findings:
        found = Findings()
        self.check_topics(found, learned=False)
        checker.check_alerts(found, self.kafka.bootstrap, f"{self.name}.alerts", f"{self.name}-calm.alerts")
        return found


def _with_topics(settings: dict[str, Any]) -> Cluster:
    """Make every topic, as an administrator would."""
    cluster = Cluster(settings_from(settings | {"kafka": {}}))
    existing = topics.ensure(cluster, cluster.settings.shape)
    optional = {
        name: need
        for name, need in topics.needs(cluster, cluster.settings.shape, existing).items()
        if name not in existing
    }
    topics.create(cluster, optional)
    until(lambda: optional.keys() <= cluster.partition_counts().keys(), "the topics")
    return cluster
