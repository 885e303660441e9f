"""An engine with a driver's memory: it keeps all that it has drained, and can start again from what it would store."""

from collections import Counter

from dialwatch.storage.calls import pack_calls, unpack_calls
from dialwatch.storage.envelope import pack, unpack
from dialwatch_core.attacks.attack import Attack
from dialwatch_core.engine import Engine
from dialwatch_core.in_progress.follower import BusyLine
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.incident import Incident, TrackerState
from dialwatch_core.output import Snapshot
from dialwatch_core.windows.windows import Windows

_KINDS = {"incident": Incident, "attack": Attack, "busy": BusyLine}


class Driven(Engine):
    def __init__(self, model, criteria, on_sample=lambda sample: None, *more, **named):
        super().__init__(model, criteria, on_sample, *more, **named)
        self._kept = {"alerts": [], "crossings": [], "transitions": Counter(), "followed": Counter()}
        self._totals = {}
        self._stored = {}

    def _drained(self):
        output = self.drain()
        for name in self._kept:
            self._kept[name] += getattr(output, name)
        self._totals |= {totals.id: totals for totals in output.totals}
        for kind, value, name in output.changes():
            self._stored[kind, name] = value and pack(kind, value)
        return self._kept

    alerts = property(lambda self: self._drained()["alerts"])
    crossings = property(lambda self: self._drained()["crossings"])
    transitions = property(lambda self: self._drained()["transitions"])
    followed = property(lambda self: self._drained()["followed"])

    @property
    def totals(self):
        """Of the attacks that have a call, the earliest first."""
        self._drained()
        return sorted(
            (one for one in self._totals.values() if one.destinations or one.up), key=lambda one: one.first_ms
        )

    def saved_windows(self):
        return self.windows.clock.copy(), pack_calls(self.windows.export(0, 10**9)[0])

    def restarted(self, saved_windows=None, calls_since=None):
        """Earlier windows are brought up to date as the daemon does it: by counting the calls without scoring them."""
        self._drained()
        clock, packed = saved_windows or self.saved_windows()
        windows = Windows(self.windows.shape, self.windows.horizon_minutes)
        windows.clock = clock.copy()
        windows.add(unpack_calls(packed), ticking=False)
        if calls_since:
            windows.add(calls_since)
        fresh = Driven(self.model, self.criteria, self.on_sample, windows, tariff=self.tariff)
        fresh._kept, fresh._totals, fresh._stored = self._kept, self._totals, self._stored
        fresh.suspects, fresh.policy = self.suspects, self.policy
        lists = {kind: [] for kind in _KINDS}
        for (kind, _), value in self._stored.items():
            lists[kind] += [unpack(kind, value, _KINDS[kind])] if value else []
        before = self.snapshot()
        alerting = unpack("ledger", pack("ledger", before.alerting), TrackerState)
        allowed = unpack("ledger", pack("ledger", before.allowed), AllowList)
        fresh.restore(Snapshot(alerting, lists["incident"], lists["attack"], allowed, lists["busy"]))
        return fresh
