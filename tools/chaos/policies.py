"""Policies in the fault run: the two groups' own, administrators who keep changing one, and what is checked."""

import random
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from confluent_kafka import KafkaException

from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.policies import PolicyTopic
from dialwatch.records.policies import parse_policy
from tools.chaos.checker import Findings
from tools.chaos.planted import SHOP_ACCOUNTS, SHOP_DAY, Planted

ADMINISTRATORS = 2
MEAN_PAUSE_SECONDS = 15.0  # each change has every worker and server sign in to Kafka twice

# For the planted shops alone.
OF_SHOPS = f"""
profiles.shop = {{destinations = ["FR"], line_day = {SHOP_DAY}, action = "block"}}
accounts."{SHOP_ACCOUNTS}*" = "shop"
"""
# So strict that simulated lines break it in every way.
OF_EVERYBODY = """
profiles.strict = {barred = ["premium"], hours = "07:00-20:00", calls_a_minute = 2, line_day = 30}
profiles.home = {destinations = []}
lines = {"*" = "strict", "*7" = "home"}
"""


class Administrators:
    """Each adds entries to the live policy, against the others. `added` holds those that were acknowledged."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.added: list[str] = []
        self.topic = PolicyTopic(cluster)
        self.topic.publish(parse_policy(OF_SHOPS, cluster.settings.dialect), "first", "", 0)
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=(PolicyTopic(cluster), random.Random(f"{seed} {n}")), daemon=True)
            for n in range(ADMINISTRATORS)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _work(self, topic: PolicyTopic, rng: random.Random) -> None:
        while not self._stop.is_set():
            with suppress(UserError, KafkaException):
                topic.reload()
                seen = topic.live
                policy = topic.policy(seen)
                self._stop.wait(rng.expovariate(1 / MEAN_PAUSE_SECONDS))  # in which another may change it
                line = f"added-{uuid.uuid4().hex}"
                changed = replace(policy, lines={**policy.lines, line: "shop"})
                topic.publish(changed, "administrator", "", seen.number if seen else 0)
                self.added.append(line)
            self._stop.wait(0.1)


def check_changes(found: Findings, added: Iterable[str], entries: Iterable[str]) -> None:
    """No acknowledged change has been overwritten. One whose answer never came may be there too."""
    found.compare("policy_changes", added, set(entries).intersection(added))


def check_versions(found: Findings, live: int, workers: int, in_use: Iterable[float]) -> None:
    """Every worker has come to the live version."""
    found.compare("policy_versions", [live] * workers, in_use)


def check_breaches(found: Findings, planted: Planted, alerts: list[Any]) -> None:
    """Each shop is owed one alert for its calls outside its profile, whichever versions and workers saw them."""
    opened = [alert for alert in alerts if alert["state"] == "open" and alert.get("cause") == "policy"]
    found.compare("policy_alerts", planted.shops, [alert["subscriber"] for alert in opened])
