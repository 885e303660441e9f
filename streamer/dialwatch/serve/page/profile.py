"""The profile of a case's line, as the page words it, and the changes that an admin's two forms ask for."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from dialwatch.cases.case import Case
from dialwatch.cases.links import case_id
from dialwatch.cases.policies import Edition
from dialwatch.serve.page.access import Refused
from dialwatch_core.policy.names import is_pattern
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import AMOUNTS, COUNTS, Profile

MOST_OFFERED = 500  # profiles. With more, the name is typed

# What a form may set, by its key in a policy file.
LABELS = {
    "destinations": "May call abroad only",
    "barred": "May not call",
    "hours": "May call abroad during",
    "timezone": "Time zone of those hours",
    "calls_a_minute": "Calls a minute",
    "line_hour": "A line's spend in an hour",
    "line_day": "A line's spend in a day",
    "line_parallel": "A line's calls at once",
    "account_hour": "The account's spend in an hour",
    "account_day": "The account's spend in a day",
    "account_parallel": "The account's calls at once",
    "risk_threshold": "Money at risk that alerts",
}
NOWHERE = "nowhere"  # an empty list of destinations, since an empty field sets nothing

_SEPARATORS = {"destinations": ",", "barred": ",", "hours": ";"}


class Change(NamedTuple):
    tables: dict[str, dict[str, Any]]
    deed: str  # for the case's history


class Profiled(NamedTuple):
    """A line with its account, under one version of the policy. Either may be empty."""

    line: str
    account: str
    edition: Edition

    @classmethod
    def of(cls, case: Case, line: str, edition: Edition) -> Profiled:
        accounts = [part.totals.account for part in case.parts if part.line == line]
        accounts += [one.opening.account for one in reversed(case.incidents) if one.line == line]
        accounts += [case.name] * (case.kind == "account")
        return cls(line, next(filter(None, accounts), ""), edition)

    @property
    def policy(self) -> Policy:
        return self.edition.policy

    @property
    def key(self) -> str:
        """It stands for both in a form, since the case may show another line by the time that is sent."""
        return case_id("profiled", f"{self.line}\n{self.account}")

    @property
    def kind(self) -> str:
        return "line" if self.line else "account"

    @property
    def name(self) -> str | None:
        return self.policy.name_for(self.line, self.account)

    @property
    def profile(self) -> Profile:
        return self.policy.profile_for(self.line, self.account) or Profile()

    @property
    def source(self) -> str:
        """Words for the entry that gives it its profile."""
        if self.line in self.policy.lines if self.line else self.account in self.policy.accounts:
            return "by its own entry"
        is_the_accounts = self.line and self.policy.name_for("", self.account) == self.name
        return f"as account {self.account} has" if is_the_accounts else "by a pattern"

    @property
    def fields(self) -> dict[str, str]:
        """What its profile sets, as it would be typed."""
        table = self.profile.as_table()
        return {key: _as_typed(key, table[key]) for key in LABELS if key in table}

    def given(self, kind: str, profile: str) -> Change:
        """The line or the account gets an entry for a profile that exists, or with none loses its entry."""
        whom = self._entry(kind)
        if not profile and whom not in getattr(self.policy, f"{kind}s"):
            raise Refused(400, f"Nothing was changed, since {kind} {whom} has no entry of its own. Choose a profile.")
        deed = f"Gave {kind} {whom} the profile {profile}" if profile else f"Removed the entry of {kind} {whom}"
        return Change({f"{kind}s": {whom: profile or None}}, deed)

    def limited(self, typed: Mapping[str, str], is_for_all: bool) -> Change:
        """Unless the limits are for all who share its profile, it gets one of its own, with the same receiver."""
        table = {key: _as_meant(key, text) for key in LABELS if (text := typed.get(key, "").strip())}
        table |= {"action": typed.get("beyond", "alert"), "receiver": self.profile.receiver}
        if is_for_all and self.name:
            return Change({"profiles": {self.name: table}}, f"Changed the limits of the profile {self.name}")
        whom = self._entry(self.kind)
        stem = f"{self.kind} {whom}"[:150].strip()
        unused = (name for n in count(1) if (name := stem + f" ({n})" * (n > 1)) not in self.policy.profiles)
        name = self.name if self.name and self.is_alone else next(unused)
        deed = f"Gave {self.kind} {whom} limits of its own, in the profile {name}"
        return Change({"profiles": {name: table}, f"{self.kind}s": {whom: name}}, deed)

    def ask_about_receivers(self, changed: Policy, kind: str) -> None:
        """A slip of the hand must not give one customer's line to another."""
        line = "" if kind == "account" else self.line
        old, new = ((one.profile_for(line, self.account) or Profile()).receiver for one in (self.policy, changed))
        if old != new:
            told = f"{new} would be told" if new else f"{old} would no longer be told"
            whom = f"{kind} {line or self.account}" + f", in place of {old}" * bool(old and new)
            sentence = f"Nothing has been changed yet. The receiver {told} of {whom}."
            raise Refused(200, f"{sentence} To go ahead, tick the box under Profile, and save again.")

    @property
    def entries(self) -> int:
        """How many name its profile."""
        return [*self.policy.lines.values(), *self.policy.accounts.values()].count(self.name or "")

    @property
    def is_alone(self) -> bool:
        return self.source == "by its own entry" and self.entries == 1

    def _entry(self, kind: str) -> str:
        if not (name := {"line": self.line, "account": self.account}.get(kind)):
            raise Refused(400, "Nothing was changed, since this case has no such line or account.")
        if is_pattern(name):
            raise Refused(400, f"Nothing was changed, since a policy would take {name} for a pattern that fits others.")
        return name


def _as_typed(key: str, value: Any) -> str:
    if key in _SEPARATORS:
        return f"{_SEPARATORS[key]} ".join(value) or NOWHERE
    return str(value).removesuffix(".0")


def _as_meant(key: str, text: str) -> Any:
    if key in _SEPARATORS:
        return [] if text.lower() == NOWHERE else [item for item in text.split(_SEPARATORS[key]) if item.strip()]
    try:
        return float(text) if key in AMOUNTS + COUNTS else text
    except ValueError:
        raise Refused(400, f"Nothing was changed. {LABELS[key]} must be a number, such as 20 or 2.5.") from None
