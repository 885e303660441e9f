"""What a receiver has yet to be told of a case: that it has opened, has got much worse, is blocked or is decided."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import VERDICTS, closes
from dialwatch.cases.effects import block_of
from dialwatch.cases.incident import CaseIncident
from dialwatch.cases.links import case_id
from dialwatch.storage.cases import Action, Opening, Told

MUCH_WORSE = 10.0  # times the harm at the last notice
ONLY_BLOCKED = -1.0  # the amount, while a case that did not wait has been told of only for its block

DecisionKind = Literal["verdict", "closed", "undone", "blocked", "unblocked"]


class Interest(NamedTuple):
    receiver: str
    since_ms: int  # it is owed nothing that ended before then
    over: float  # the least harm in a case that it is told of
    small: float  # an amount below which cases are all alike, so that a few test calls are never much worse than one
    decisions_since_ms: int | None = None  # if it is told of each of them, and so of each block


class News(NamedTuple):
    kind: Literal["opened", "worsened", "blocked"]
    case: Case
    alert: Opening
    told: Told  # once it is delivered
    block: Action | None = None

    @property
    def weight(self) -> tuple[bool, float]:
        """The greater is told first."""
        return self.kind == "blocked", self.case.harm

    @property
    def change(self) -> tuple[str, Told]:
        return f"told/{case_id(self.alert.kind, self.alert.name)}/{self.told.receiver}-{self.alert.id}", self.told


class DecisionNews(NamedTuple):
    kind: DecisionKind
    case: Case
    action: Action
    told: Told

    @property
    def weight(self) -> tuple[bool, float]:
        return self.kind == "blocked", 0.0

    @property
    def change(self) -> tuple[str, Told]:
        return f"told/{case_id(self.action.kind, self.action.name)}/{self.told.receiver}-{self.action.id}", self.told


def decisions_of(case: Case, interest: Interest) -> list[DecisionNews]:
    """The first that is untold of those about blocks, and of the others. So each kind comes in order.

    A receiver that refuses verdicts then still hears of blocks.
    """
    if interest.decisions_since_ms is None or not case.actions:
        return []
    told = {one.anchor for one in case.told if one.receiver == interest.receiver}
    wants_verdicts = bool(told) or case.harm >= interest.over
    by_id = {action.id: action for action in case.actions}
    firsts: dict[bool, DecisionNews] = {}
    for action in case.actions:
        is_settled = action.status in ("done", "failed") and not action.is_void
        if is_settled and action.id not in told and action.at_ms >= interest.decisions_since_ms:
            about = by_id.get(action.undoes, action)
            is_on_blocks = about.verb in ("block", "unblock")
            if is_on_blocks or (wants_verdicts and (closes(about) or about.verb == "withdraw")):
                news = DecisionNews(_kind_of(action, about), case, action, Told(interest.receiver, action.id, 1, 0.0))
                firsts.setdefault(is_on_blocks, news)
    return list(firsts.values())


def _kind_of(action: Action, about: Action) -> DecisionKind:
    is_an_undo = action is not about
    if about.verb in ("block", "unblock"):
        return "blocked" if (about.verb == "block") != is_an_undo else "unblocked"
    if is_an_undo or action.verb == "withdraw":
        return "undone"
    return "verdict" if action.verb in VERDICTS else "closed"


def news_of(case: Case, interest: Interest, unsent: Mapping[str, Told] | None = None) -> News | None:
    """Once this is told, there may be more. What is in a notice that is `unsent`, by its anchor, counts as told."""
    alerts = [one for one in (case.current.incidents if case.current else ()) if not one.held_by and not one.is_audit]
    if not alerts:
        return None
    alerts = alerts if case.has_totals else _latest_spell(alerts)
    ids = {one.id for one in alerts}
    earlier = [told for told in case.told if told.receiver == interest.receiver and told.anchor in ids]
    earlier += [unsent[anchor] for anchor in ids if anchor in unsent] if unsent else []
    holding = holding_blocks(case)
    # A block that has been lifted hides no later one.
    ends = {one.until_ms for one in holding}
    lifted = {one.until_ms: one.at_ms + 1 for one in case.actions if one.verb == "block" and one.until_ms not in ends}
    alert = min(alerts, key=lambda one: (one.at_risk < interest.over, not one.is_about_money, one.seniority)).opening
    amount = max((told.amount for told in earlier), default=ONLY_BLOCKED)
    was_opened = amount != ONLY_BLOCKED
    told = Told(
        receiver=interest.receiver,
        anchor=alert.id,
        notices=1 + max((told.notices for told in earlier), default=0),
        amount=max(amount, case.harm),
        blocked_until_ms=max((lifted.get(one.blocked_until_ms, one.blocked_until_ms) for one in earlier), default=0),
    )

    if case.waits_as == "open" and case.harm >= interest.over:
        if not was_opened and _goes_on_after(case, alerts, interest.since_ms):
            return News("opened", case, alert, told)
        if was_opened and case.harm >= MUCH_WORSE * max(amount, interest.small):
            return News("worsened", case, alert, told)
    if interest.decisions_since_ms is not None:
        return None
    # While one block holds, the others of its case are no news. A narrow one leaves other calls to be blocked.
    since_ms = max(interest.since_ms, told.blocked_until_ms)
    blocks = [one for one in holding if one.at_ms >= since_ms]
    if blocks:
        block = blocks[0] if blocks[0].is_narrow else [one for one in blocks if not one.is_narrow][-1]
        until_ms = block.at_ms + 1 if block.is_narrow else block.until_ms
        told = replace(told, blocked_until_ms=until_ms, amount=told.amount if was_opened else ONLY_BLOCKED)
        return News("blocked", case, alert, told, block)
    return None


def holding_blocks(case: Case) -> list[Action]:
    """Those that have been carried out, each with only what has not been lifted since. They may have run out."""
    standing = case.in_force
    lifted = {name for one in standing for name in one.lifts}
    blocks = []
    for block in (one for one in standing if one.verb == "block" and one.status == "done"):
        left = tuple(one for one in block.blocked if not lifted or block_of(block, one).id not in lifted)
        if left:
            blocks.append(block if left == block.blocked else block.only_on(left))
    return blocks


def _latest_spell(alerts: list[CaseIncident]) -> list[CaseIncident]:
    """With no totals, a line's undecided alerts are one case however far apart they are, so a later one is news."""
    by_id = {one.id: one for one in alerts}
    spell = [alerts[-1]]
    while earlier := by_id.get(spell[-1].continues):
        spell.append(earlier)
    return spell


def _goes_on_after(case: Case, alerts: list[CaseIncident], since_ms: int) -> bool:
    has_an_alert = any(one.opening.written_ms >= since_ms for one in alerts)
    return has_an_alert or any(part.totals.last_ms >= since_ms for part in case.parts)
