"""The policy, as the page, the API and customers' receivers know it and change it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import structlog

from dialwatch.cases.group import as_no_answer
from dialwatch.errors import UserError
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.policies import PolicyConflict, PolicyTopic
from dialwatch.records.policies import policy_from, spell_lines
from dialwatch.settings import Settings
from dialwatch.storage.envelope import Damaged
from dialwatch.storage.policies import Version
from dialwatch_core.policy.policy import Policy

TRIES = 5  # of a change that is meant for whichever version is live

log = structlog.get_logger()


class Edition(NamedTuple):
    """A policy with its version, which is None before the first is published, and over a file."""

    version: Version | None
    policy: Policy

    @property
    def number(self) -> int:
        return self.version.number if self.version else 0


class Policies:
    """With no cluster, it is the settings' own, and cannot be changed. With one, a job must call `fresh`."""

    def __init__(self, settings: Settings, cluster: Cluster | None = None) -> None:
        self.live = None if cluster else Edition(None, settings.own_policy())  # None until it has been read
        self._settings = settings
        self._cluster = cluster
        self._topic: PolicyTopic | None = None
        self._reading = threading.Lock()
        self._changing = threading.Lock()
        self._earlier = lru_cache(2)(lambda version: self._opened().policy(version))

    def fresh(self) -> Edition:
        """With every change that anybody had made by now."""
        if self.live and not self._cluster:
            return self.live
        with as_no_answer():
            topic = self._opened()
            topic.reload()
        with self._reading, as_no_answer():
            version = topic.live
            if self.live is None or self.live.version != version:
                self.live = Edition(version, topic.policy(version).prepared())
                for name in sorted(self._unknown_receivers(self.live.policy)):
                    log.error("the policy names a receiver that is no customer's in these settings", receiver=name)
            return self.live

    def versions(self) -> list[Version]:
        """Those that are kept, oldest first."""
        return self._opened().versions if self.fresh().version else []

    def edition(self, version: Version) -> Edition:
        with as_no_answer():
            return Edition(version, self._earlier(version))

    def at(self, at_ms: int) -> Policy | None:
        """What was live then, if it is still kept. The first version also stands for the time before it."""
        live = self.live
        if live is None or live.version is None or live.version.at_ms <= at_ms:
            return live.policy if live else None
        kept = self._opened().versions
        then = [one for one in kept if one.at_ms <= at_ms or one.number == 1]
        try:
            return self.edition(then[-1]).policy if then else None
        except Damaged:
            return None

    def change(self, make: Callable[[Edition], Policy], author: str, note: str, seen: int | None) -> Edition:
        """Publish what `make` makes of the live one, or raise PolicyConflict if that is not the version `seen`."""
        with self._changing:
            for _ in range(TRIES - 1 if seen is None else 0):
                with suppress(PolicyConflict):
                    return self._publish(make, author, note, seen)
            return self._publish(make, author, note, seen)

    def _publish(self, make: Callable[[Edition], Policy], author: str, note: str, seen: int | None) -> Edition:
        live = self.fresh()
        policy = make(live)
        unknown = self._unknown_receivers(policy) - self._unknown_receivers(live.policy)
        for name, profile in policy.profiles.items():
            if profile.receiver in unknown:
                table = f"[notify.{profile.receiver}]"
                raise UserError(f"profiles.{name}.receiver: the settings have no {table} with customer = true")
        with as_no_answer():
            version = self._opened().publish(policy, author, note, live.number if seen is None else seen)
        self.fresh()
        return Edition(version, policy)

    def undo(self, author: str, seen: int) -> Edition:
        with as_no_answer():
            version = self._opened().undo(author, seen)
        self.fresh()
        return self.edition(version)

    def amended(self, policy: Policy, changes: Mapping[str, Mapping[str, Any]]) -> Policy:
        """With these profiles and entries, by table, and without those that are None."""
        tables = policy.as_tables()
        for title, entries in changes.items():
            names = spell_lines(list(entries), self._settings.dialect) if title == "lines" else list(entries)
            spelled: dict[str, str] = {}
            for name, (typed, value) in zip(names, entries.items(), strict=True):
                if entries[first := spelled.setdefault(name, typed)] != value:
                    raise UserError(f"{title}: {typed!r} is the same as {first!r}, which has another profile")
                tables[title][name] = value
                if value is None:
                    del tables[title][name]
        return policy_from(tables, self._settings.dialect)

    def _unknown_receivers(self, policy: Policy) -> set[str]:
        known = {name for name, receiver in self._settings.notify.items() if receiver.customer}
        return policy.receivers - known

    def _opened(self) -> PolicyTopic:
        if self._cluster is None:
            raise UserError("over a file, the policy is the one in the settings: edit that, and start again")
        if self._topic is None:
            self._cluster.require(read=[self._cluster.policy])  # or a hidden topic would pass for none
            self._topic = PolicyTopic(self._cluster)
        return self._topic
