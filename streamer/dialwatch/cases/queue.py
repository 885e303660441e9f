"""Picking cases, and putting them in order."""

from __future__ import annotations

import heapq
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import attrgetter

from dialwatch.cases.case import Case
from dialwatch_core.directory import mentions
from dialwatch_core.numbers.prefixes import spellings_of_prefix

VIEWS = ("open", "snoozed", "held", "closed", "audit", "expired", "all")
DECIDED_VIEWS = ("closed", "all")

_WHOLE_NUMBER = re.compile(r"\+[0-9]{9,15}")  # a case keeps the ranges that it called, and not each number


@dataclass(frozen=True)
class Filter:
    """Empty values let every case through."""

    view: str = "open"
    kind: str = ""
    cause: str = ""
    decision: str = ""  # the verb that closed it. It bears only on the DECIDED_VIEWS
    owner: str | None = None  # empty for nobody's
    least: float = 0.0  # harm
    words: tuple[str, ...] = ()  # in lower case. Every part of one of them is in its names, alerts or notes
    has_expired: bool = False  # "all" has the audits that have expired, as it has for a search


@dataclass
class Queue:
    cases: list[Case]  # in the view, in no order
    counts: Counter[str]  # of every view, under the same filter
    is_by_time: bool

    def first(self, most: int | None = None) -> list[Case]:
        """The most harm first. Closed cases come in the order in which they were dealt with, latest first."""
        key = _last_action_ms if self.is_by_time else attrgetter("rank")
        return heapq.nlargest(len(self.cases) if most is None else most, self.cases, key)


def searched_for(text: str, region: str | None) -> tuple[str, ...]:
    """What was typed. A number is also looked for without its punctuation, and as the daemon would spell it."""
    text = " ".join(text.lower().split())
    digits = "".join(c for c in text if c not in ". ()" and unicodedata.category(c) not in ("Pd", "Cf"))  # as pasted
    if not re.fullmatch(r"\+?[0-9]{1,15}", digits):
        return (text,) if text else ()
    return tuple({text, digits, *(spellings_of_prefix(region, digits) if region else ())})


def queue_of(cases: list[Case], chosen: Filter, now_ms: int) -> Queue:
    cases = [case for case in cases if case.kind == chosen.kind] if chosen.kind else cases
    if chosen.owner is not None:
        cases = [case for case in cases if case.owner == chosen.owner]
    if chosen.least:
        cases = [case for case in cases if case.harm >= chosen.least]
    if chosen.cause:
        cases = [case for case in cases if chosen.cause in case.causes]
    if chosen.words:
        numbers = [word for word in chosen.words if _WHOLE_NUMBER.fullmatch(word)]
        cases = [
            case
            for case in cases
            if mentions(case.text, chosen.words) or (numbers and any(one.startswith(case.ranges) for one in numbers))
        ]
    # One pass, since with many cases each costs far more in cache misses than in work.
    views: dict[str, list[Case]] = {view: [] for view in VIEWS}
    for case in cases:
        if case.kind != "model":
            view = "snoozed" if case.snoozed_until_ms > now_ms else "expired" if case.expired else case.waits_as
            views[view].append(case)
    views["all"] = list(chain.from_iterable(views[view] for view in _views_in_all(chosen)))
    for name in DECIDED_VIEWS if chosen.decision else ():
        views[name] = [case for case in views[name] if case.actions and _decided_as(case) == chosen.decision]
    counts = Counter({view: len(in_view) for view, in_view in views.items()})
    return Queue(views[chosen.view], counts, chosen.view == "closed")


def counts_of(cases: list[Case], now_ms: int) -> Counter[str]:
    """By state, without the audits that have expired."""
    counts = queue_of(cases, Filter(), now_ms).counts
    return Counter({view: counts[view] for view in _views_in_all(Filter())})


def _views_in_all(chosen: Filter) -> list[str]:
    return [view for view in VIEWS if view != "all" and (view != "expired" or chosen.words or chosen.has_expired)]


def in_order(cases: list[Case], chosen: Filter, now_ms: int, most: int | None = None) -> list[Case]:
    """View after view, so that those that wait come first, and audits last."""
    views = _views_in_all(chosen) if chosen.view == "all" else (chosen.view,)
    by_id = sorted(cases, key=attrgetter("id"))  # which settles ties
    queues = (queue_of(by_id, replace(chosen, view=view), now_ms).first(most) for view in views)
    return list(islice(chain.from_iterable(queues), most))


def _decided_as(case: Case) -> str:
    decision = case.decision
    return decision.verb if decision else ""


def _last_action_ms(case: Case) -> int:
    return case.actions[-1].at_ms if case.actions else 0
