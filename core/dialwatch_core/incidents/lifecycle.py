"""Opening, escalating and closing an incident, whether it is on a line, an account or a range.

    a sign ──► open ──(a day with no sign; a verdict; the allow-list; an erasure)──► closed
                └──(much worse)──► closed, and a new one opens that follows it

Each incident gives one `open` alert and one `closed` alert. Whoever watches its subject says when there is a sign, and
supplies the fields that only that kind of subject has.
"""

from __future__ import annotations

from collections.abc import Callable

from dialwatch_core.attacks.attack import Hours, busiest_day, day_cost
from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND
from dialwatch_core.incidents.incident import Alert, Incident

TIMES_THE_ALERT = 10.0
TIMES_ITS_PACE = 4.0  # that the 24 hours of a lasting incident must cost, against its busiest day
WORSE = "it got much worse, and a new incident follows it"
ALLOWED = "the subscriber was put on the allow-list"
ERASED = "the subscriber was erased"


def is_much_worse(hours: Hours, alerted_cost: float, now_ms: int, least: float) -> bool:
    """Whether the last 24 hours cost real money, and far more than at the alert or on any earlier day of the week."""
    cost = day_cost(hours, now_ms)
    usual = busiest_day(hours, now_ms - DAY)
    times_the_alert = TIMES_ITS_PACE if usual else TIMES_THE_ALERT
    return cost > 0 and cost >= max(least, times_the_alert * alerted_cost, TIMES_ITS_PACE * usual)


class Lifecycle:
    def __init__(self, emit: Callable[[Incident, Alert], None], closing_fields: Callable[[Incident], Alert]) -> None:
        self._emit = emit
        self._closing_fields = closing_fields

    def open(self, incident: Incident, fields: Alert, late_ms: int = 0, follows: Incident | None = None) -> None:
        """`late_ms` is by how much the calls behind it came late. The incident that it follows is closed first."""
        if follows:
            self.close(follows, incident.at_ms, WORSE)
        incident.state = "open"
        alert: Alert = {**_head(incident, incident.at_ms), **fields, "late": late_ms // SECOND}
        alert["summary"] += _lateness(late_ms)
        if incident.kind != "range" or follows:
            alert["follows"] = follows.id if follows else None
        self._emit(incident, alert)

    def close(self, incident: Incident, at_ms: int, why: str) -> None:
        if incident.state != "open":
            return
        incident.state = "closed"
        alert: Alert = {
            **_head(incident, max(at_ms, incident.at_ms)),
            "summary": f"Closed, because {why}",
            **self._closing_fields(incident),
            "reasons": [{"channel": "incident", "text": why}],
        }
        self._emit(incident, alert)


def _head(incident: Incident, at_ms: int) -> Alert:
    if incident.kind == "range":
        return {
            "id": incident.id,
            "range": incident.name,
            "state": incident.state,
            "at": at_ms,
            "cause": incident.cause,
        }
    head: Alert = {
        "id": incident.id,
        "subscriber": incident.subscriber,
        "state": incident.state,
        "at": at_ms,
        "audit": incident.audit,
        "account": incident.account,
    }
    if incident.kind == "account":
        head["cause"] = "account"
    return head


def _lateness(late_ms: int) -> str:
    """For the end of an alert's summary. `late_ms` is 0 for calls on time."""
    if not late_ms:
        return ""
    if late_ms >= 3 * DAY:
        span = f"{round(late_ms / DAY)} days"
    elif late_ms >= 2 * HOUR:
        span = f"{round(late_ms / HOUR)} hours"
    else:
        span = f"{round(late_ms / MINUTE)} minutes"
    return f" (reported {span} late)"
