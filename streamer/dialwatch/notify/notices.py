"""What a receiver is told: the news of one case, or a summary of many."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from dialwatch.cases.export import action_record, case_record
from dialwatch.cases.wording import deed, stake_of, summary_of
from dialwatch.notify.news import DecisionNews, News
from dialwatch.records.times import format_time, now_ms
from dialwatch.storage.cases import Opening

MOST_NAMED = 10  # cases in a summary

_REMARKS = {"opened": "", "worsened": " is much worse", "blocked": " is blocked"}


@dataclass(frozen=True)
class Notification:
    id: str  # the same in every attempt
    type: str
    at: str
    title: str
    text: str
    data: dict[str, Any]


def of_news(news: News, alert: dict[str, Any] | None, zone: ZoneInfo) -> Notification:
    """`alert` is the record behind a case that has opened, if its topic still has that."""
    record = case_record(news.case, now_ms(), zone)
    record |= {"action": action_record(news.block, news.case)} if news.block else {}
    title = f"dialwatch: {_headline(news)}"
    if news.kind != "opened":
        return Notification(_id_of(news), f"case.{news.kind}", format_time(now_ms()), title, _text(news, zone), record)
    kind = "range_alert.opened" if news.alert.kind == "range" else "alert.opened"
    data = (alert or {"state": "open", **_brief(news.alert)}) | {"case": record}
    return Notification(_id_of(news), kind, format_time(news.alert.at_ms), title, _text(news, zone), data)


def of_decision(news: DecisionNews, zone: ZoneInfo) -> Notification:
    case, action = news.case, news.action
    data = case_record(case, now_ms(), zone) | {"action": action_record(action, case)}
    title = f"dialwatch: {case.kind} {case.name}: {action.author} {deed(action, case)}"
    text = summary_of(case, now_ms(), zone) or "It has had no alert"
    return Notification(f"{news.kind}_{action.id}", f"case.{news.kind}", format_time(now_ms()), title, text, data)


def of_storm(storm: Sequence[News], zone: ZoneInfo) -> Notification:
    worst = sorted(storm, key=lambda news: -news.case.harm)[:MOST_NAMED]
    at_risk = sum(news.case.at_risk for news in storm)
    lines = [f"{_headline(news)}: {_text(news, zone)}" for news in worst]
    if len(storm) > len(worst):
        lines.append(f"`dialwatch cases` lists the other {len(storm) - len(worst):,}.")
    patterns = ", ".join(sorted({news.case.pattern for news in storm} - {""}))
    names = " ".join(sorted(map(_id_of, storm)))
    return Notification(
        id=f"summary_{hashlib.blake2b(names.encode(), digest_size=10).hexdigest()}",
        type="alerts.summary",
        at=format_time(max(news.alert.at_ms for news in storm)),
        title=f"dialwatch: {len(storm):,} cases, an estimated {at_risk:,.2f} at risk"
        + f", with {patterns}" * bool(patterns),
        text="\n".join(lines),
        data={
            "count": len(storm),
            "at_risk": round(at_risk, 4),
            "ids": sorted(news.alert.id for news in storm),
            "cases": {news.case.id: news.kind for news in storm},
            "worst": [_brief(news.alert) for news in worst],
        },
    )


def of_test() -> Notification:
    text = "This is a test. No alert was raised."
    return Notification(
        f"test_{uuid.uuid4().hex}", "test", format_time(now_ms()), "dialwatch: a test", text, {"summary": text}
    )


def _id_of(news: News) -> str:
    if news.block:
        return f"blocked_{news.block.id}"
    return f"alert_{news.alert.id}" if news.kind == "opened" else f"worsened_{news.alert.id}_{news.told.notices}"


def _headline(news: News) -> str:
    case = news.case
    remark = " is partly blocked" if news.block and news.block.is_narrow else _REMARKS[news.kind]
    return f"{case.kind} {case.name}{remark}, {stake_of(case)}"


def _text(news: News, zone: ZoneInfo) -> str:
    summary = summary_of(news.case, now_ms(), zone)
    return f"{summary}. {news.block.author} {deed(news.block, news.case)}" if news.block else summary


def _brief(alert: Opening) -> dict[str, Any]:
    whose = (
        {"range": alert.name} if alert.kind == "range" else {"subscriber": alert.line, "account": alert.account or None}
    )
    what = {"at": format_time(alert.at_ms), "cause": alert.cause, "at_risk": alert.at_risk, "summary": alert.summary}
    return {"id": alert.id, **whose, **what}
