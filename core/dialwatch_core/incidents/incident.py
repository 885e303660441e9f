"""An incident on a line, an account or a range, its alerts, and the state of a partition's alerting."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from dialwatch_core.attacks.totals import Kind
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.intruders.assessment import Evidence
from dialwatch_core.windows.channels import CHANNEL_NAMES

SLOW_FRAUD = "slow fraud"
MONEY_CAUSES = ("intruder", "ceiling")
WATCH_CAUSES = ("account", "trunk")  # of the alerts that a watch sends to a line's partition
BREACH = "policy"  # the cause of an alert on calls that are outside a profile
QUIET_MS = DAY  # with no sign for this long, an incident closes
CROSSING_AGAIN_MS = 5 * MINUTE  # a block may have been refused by its cap, or have run out


class Reason(TypedDict):
    channel: str
    text: str
    span: NotRequired[str]
    observed: NotRequired[float]
    normal: NotRequired[float]
    weight: NotRequired[float]


class Alert(TypedDict, total=False):
    """docs/alerts.md says which kinds of alert have which fields. Times are in milliseconds."""

    id: str
    subscriber: str
    range: str
    state: str
    at: int
    audit: bool
    account: str | None
    cause: str
    profile: str
    follows: str | None
    late: int
    summary: str
    at_risk: float
    reasons: list[Reason]
    in_progress: int
    intruder: dict[str, Any] | None
    lines: list[str]
    line_count: int
    numbers: list[str]
    trunk: dict[str, str | None]
    calls: list[dict[str, Any]]
    score: float
    basis: str
    novelty: float | None
    model: int
    counts: list[list[int]]
    probability: float | None
    prototype: dict[str, Any] | None
    roles: list[dict[str, Any]]


@dataclass
class Incident:
    id: str
    subscriber: str  # its line, or an account's worst; empty for a range
    state: Literal["held", "open", "closed"]
    at_ms: int  # when it was first held, or when it opened
    cells: np.ndarray | None = None  # as they were at the alert
    audit: bool = False
    channels: tuple[str, ...] = CHANNEL_NAMES  # that `cells` has counts for
    evidence: Evidence | None = None  # the high-cost calls, as they were at the alert
    cause: str = ""  # as in its alert, or the sign on an account. It is empty while only a score is held.
    account: str | None = None
    at_risk: float = 0.0  # at the alert, or the latest while it is held
    alarmed_ms: int = 0  # of its last sign of money, or 0
    calmed_ms: int = 0  # when a sweep closed it, or 0
    crossed_ms: int = 0  # when the driver was last told that its money is over the limit for blocking, or 0
    late_end_ms: int = 0  # if a late call began it, that call's end: `cells` and `evidence` are as of then
    assessed_ms: int = 0  # the time of the calls that last reached a limit, or 0
    rests_its_line: bool = False  # it accounts for its line's high score, which is ignored until the next sweep
    attack: str = ""  # the id of the one whose calls a line's incident is about
    pattern: str = ""  # SLOW_FRAUD, or a starting prototype's name, if that began it and not the day's money
    kind: Kind = "line"
    name: str = ""  # of its account or range
    breach: str = ""  # how its calls are outside their profile: one of `limits.KINDS`

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def closes_ms(self) -> int:
        """The first full hour after a quiet day."""
        return (max(self.alarmed_ms, self.at_ms) + QUIET_MS) // HOUR * HOUR + HOUR

    @property
    def is_about_money(self) -> bool:
        return self.cause in MONEY_CAUSES

    @property
    def stands_apart(self) -> bool:
        """Whether its line may have another incident beside it."""
        return self.audit or self.cause in (*WATCH_CAUSES, BREACH)

    @property
    def follows_an_attack(self) -> bool:
        """Whether it lasts as long as an attack's signs do, and not by its line's score."""
        return self.is_about_money or bool(self.pattern)


@dataclass
class Standing:
    """An incident that is held, and so has raised no alert."""

    id: str
    name: str  # of its line
    at_ms: int
    at_risk: float
    held_by: Literal["budget", "allow_list"]


@dataclass
class Crossing:
    """A line or an account that is over a limit for blocking."""

    subscriber: str  # the line, or the account's worst
    at_ms: int  # of the calls that took it there
    alert: str  # the id of its open incident
    at_risk: float
    account: str = ""  # if that is to be blocked
    lines: list[str] = field(default_factory=list)  # that are known to be the account's
    reason: str = ""  # a profile's limit, in words. With none, it is the operator's limit on money at risk


@dataclass
class Budget:
    """What `budget.Quota` stores."""

    spent_by_day: dict[int, int] = field(default_factory=dict)
    threshold: float = 0.0
    sunk_ms: int = 0  # the event time at which the threshold last sank
    risen_ms: int = 0


@dataclass
class TrackerState:
    """What a partition must remember about alerting, besides its incidents."""

    budget: Budget = field(default_factory=Budget)
    began_ms: int = 0  # the first watermark
    filled_minutes: int = 0  # how much of the window had passed since then, at the last sweep
    settled: bool = False  # a sample of filled windows has been taken
    day: int = 0  # of the last audits
    floor: float = 0.0  # where too many incidents are held, the level that a new one needs
    has_own_costs: bool = False  # a high-cost call has come with the switch's cost, so amounts are money
    trunks: list[str] = field(default_factory=list)  # the lines that are
    transit: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)  # see `intruders.wholesale`

    def go_back(self, now_ms: int) -> None:
        """The watermark was wrong, and has gone back. The windows begin to fill anew."""
        self.budget = Budget(threshold=self.budget.threshold, sunk_ms=now_ms, risen_ms=now_ms)
        self.began_ms = now_ms
        self.filled_minutes = 0
        self.settled = False
        self.day = now_ms // DAY


def incident_id(subscriber: str, at_ms: int, kind: str = "") -> str:
    return hashlib.blake2b(f"{kind}:{at_ms}:{subscriber}".encode(), digest_size=10).hexdigest()
