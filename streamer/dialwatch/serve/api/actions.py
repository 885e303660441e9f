"""Acting on a case.

An action's id is made from its request, so one that is sent again finds its own action, on any server. With a version
or an Idempotency-Key that is exact. With neither, a request is a repeat if it made the case's last action.
"""

import hashlib
from dataclasses import replace
from typing import Annotated, Any

from fastapi import Header, Response

from dialwatch.blocks.terms import target_of
from dialwatch.cases import export
from dialwatch.cases.case import Case
from dialwatch.cases.casework import MOST_NOTE_CHARS
from dialwatch.cases.decisions import CLOSING_VERBS, VERDICTS, Decisions, closes
from dialwatch.cases.scope import Choice, narrow_offers
from dialwatch.cases.wording import deed, narrowing, which_calls
from dialwatch.records.times import now_ms, parse_time
from dialwatch.serve.api.cases import case_with, line_of, record_of, seen_at
from dialwatch.serve.api.guard import Analyst, NeedsVersion, Viewer, answer, api_router
from dialwatch.serve.api.schemas import ActionRequest, History, Lasting, Outcome
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.actions import refusing, terms_of
from dialwatch.serve.page.case import since
from dialwatch.serve.page.questions import ask_first
from dialwatch.serve.page.site import Site, TheSite
from dialwatch.settings import spans
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action, Verb
from dialwatch_core.calls import MINUTE, SECOND

RETRY_MS = 5 * MINUTE  # after which the same note is a new one, and the same block a longer one
USUAL_LENGTHS = {"block": "24h", "allow": "30d", "snooze": "4h"}

_LISTING = ("block", "unblock", "allow", "disallow")
_VERBS_OF = {  # a field
    "length": tuple(USUAL_LENGTHS),
    "line": (*VERDICTS, "close", *_LISTING),
    "leave_out": (*CLOSING_VERBS, "block"),
    "at": VERDICTS,
    "everything": ("allow",),
    **dict.fromkeys(("all_calls", "caller_id", "destination", "callers", "reason", "scope"), ("block",)),
}

Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=1000, description="Any text. Requests that share one count once."),
]

router = api_router("cases")


@router.get("/cases/{id}/actions", response_model=History)
def list_actions(site: TheSite, user: Viewer, id: str) -> Response:
    """Its history, oldest first."""
    case = case_with(site, id)
    return answer({"actions": [export.action_record(action, case) for action in case.actions]})


@router.post(
    "/cases/{id}/actions",
    response_model=Outcome,
    responses={202: {"model": Outcome, "description": "It is recorded, and will be carried out."}},
)
def act(site: TheSite, user: Analyst, id: str, asked: ActionRequest, key: Key = None) -> Response:
    """Decide, block, allow, take, snooze, note or undo, as the review page does."""
    case = case_with(site, id)
    verb = asked.action
    for field in asked.model_dump(exclude_defaults=True):
        if verb not in _VERBS_OF.get(field, (verb,)):
            raise Refused(400, f"`{ActionRequest.model_fields[field].alias or field}` does not go with {verb}.")
    text = (asked.text or "").replace("\r\n", "\n").strip()
    if len(text) > MOST_NOTE_CHARS:
        raise Refused(400, f"A note may have {MOST_NOTE_CHARS:,} characters, and this has {len(text):,}.")
    attempt = Attempt(site, user, id, asked, key, asked.version)
    earlier = attempt.earlier(case, verb)
    with refusing():
        if verb == "note":
            action = earlier or attempt.take(case, verb, None, Choice(), text=text)
        else:
            action = earlier or _decide(site, case, asked, attempt)
            if text:
                site.casework.act(site.table.holding(action), "note", user.name, id=f"note-{action.id}", text=text)
    case, action = settled(site, action)
    body = {"action": export.action_record(action, case), "case": record_of(site, case), "repeated": bool(earlier)}
    return answer(body, 202 if action.status in ("pending", "waiting") else 200)


def _decide(site: Site, case: Case, asked: ActionRequest, attempt: "Attempt") -> Action:
    verb = asked.action
    seen = seen_at(case, asked.version)
    choice = Choice(
        seen=() if asked.at else seen.incidents,
        left_out={line_of(site, case, line) for line in asked.leave_out},
        only=line_of(site, case, asked.line) if asked.line is not None else "",
        whole=asked.scope == "whole",
        listed_ms=seen.listed_ms,
    )
    if choice.left_out and (choice.only or case.kind == "line"):
        raise Refused(400, "`leave_out` is for an action on several lines.")
    if (choice.only or choice.left_out) and case.kind != "line" and not case.has_totals:
        raise Refused(400, "This case has no totals by line, so it can only be acted on whole.")
    if asked.at:
        if not choice.only and case.kind != "line":
            raise Refused(400, "Name the `line` whose moment that is.")
        choice = replace(choice, moment_ms=parse_time(asked.at, site.clock.zone.key))
    elif verb in VERDICTS and case.kind == "line" and not (case.incidents or case.decision):
        held = site.detector.dossier(case.name, export.query_for(case, case.name))
        choice = replace(choice, moment_ms=held.around_ms if held else None)
    if (asked.caller_id, asked.destination, asked.callers) != (None, None, None):
        choice = replace(choice, narrow=_offer(site, case, asked, choice))
    terms = lasting_terms(site, case, verb, asked, asked.all_calls or asked.everything)
    return attempt.take(case, verb, seen.step, choice, **terms)


def _offer(site: Site, case: Case, asked: ActionRequest, choice: Choice) -> Target:
    """A part of a trunk, or some incoming calls."""
    offers = [one for one in narrow_offers(case) if not choice.only or one.subject == ("line", choice.only)]
    wanted = narrowing(target_of(site.settings, "account", "any", asked.caller_id, asked.destination, asked.callers))
    if choice.whole or not (found := [one for one in offers if narrowing(one) == wanted]):
        offered = "; ".join(f"calls {which_calls(one)}" for one in offers[:10]) or "no part of a trunk, and no callers"
        raise Refused(400, f"Nothing was blocked. This case offers {offered}. /v1/blocks takes any other.")
    return found[0]


def lasting_terms(site: Site, case: Case, verb: str, asked: Lasting, everything: bool) -> dict[str, Any]:
    if verb not in USUAL_LENGTHS:
        return {}
    length_ms = round(spans.seconds(asked.length or USUAL_LENGTHS[verb]) * SECOND)
    return terms_of(site, case, verb, length_ms, everything) | ({"text": asked.reason} if asked.reason else {})


def settled(site: Site, action: Action) -> tuple[Case, Action]:
    """As they stand after a short wait for the result."""
    site.casework.confirm([action])
    case = site.table.holding(action)
    action = next((one for one in case.actions if one.id == action.id), action)
    if action.is_void:
        raise Refused(502, action.result)
    return case, action


class Attempt:
    """One request to act, which may have been sent before. `place` is what its address names."""

    def __init__(
        self, site: Site, user: User, place: str, asked: Lasting, key: str | None, version: str | None = None
    ) -> None:
        self._site = site
        self._user = user
        self._is_sure = asked.confirm
        self._has_seen = version is not None
        self._request = _digest(user.name, place, asked.model_dump(exclude_defaults=True, exclude={"confirm"}))
        self._key = _digest(user.name, place, key) if key else ""

    def earlier(self, case: Case, verb: str) -> Action | None:
        """The action that it made then."""
        if self._key or self._has_seen:
            cases = (case, *self._site.table.linked(case))  # its line may have had a new case since
            actions = (action for one in cases for action in one.actions)
            found = next((one for one in actions if one.id.startswith(self._key or self._request)), None)
            if found and found.id != self._key + self._request:
                raise Refused(422, "That Idempotency-Key has been used for another request.")
            return found
        last = next(reversed(case.notes if verb == "note" else case.steps), None)
        if last is None or not last.id.startswith(self._request) or last.is_void:
            return None
        if verb == "note" or last.until_ms:
            is_recent = now_ms() < min(last.at_ms + RETRY_MS, last.until_ms or now_ms() + 1)
            if verb == "note" or not is_recent:
                return last if is_recent else None
        has_news = case.came_back or any(one.opening.written_ms > last.at_ms for one in case.waiting)
        return None if since(self._site, case) or (last.covers and has_news) else last

    def take(self, case: Case, verb: Verb, step: int | None, choice: Choice, **details: Any) -> Action:
        def vet(action: Action) -> None:
            if not self._has_seen and (other := _overwritten(self._site, case, action)):
                raise NeedsVersion(f"Nothing was changed, because {other}. Read the case, and send its `version`.")
            if not self._is_sure:
                ask_first(self._site, case, action)

        id = self._key + self._request
        if not (self._key or self._has_seen):  # it may be meant anew later, on this case or on its line's next
            id += _digest(case.id, len(case.actions))
        return self._site.casework.act(case, verb, self._user.name, step, choice, id, vet, **details)


def _overwritten(site: Site, case: Case, action: Action) -> str:
    """Words for what somebody else has decided, if this action would take its place."""
    verb = action.verb
    standing: list[Action | None] = []
    if closes(action):
        decisions = Decisions(filter(closes, case.in_force))
        attacks = set(action.attacks)
        parts = [part for part in case.parts if part.totals.id in attacks]
        standing = [*map(decisions.on, action.covers), *(one for p in parts for one in (p.decision, p.verdict))]
        if any(one.id in action.covers for one in case.waiting) or any(part.waits for part in parts):
            standing = [one for one in standing if one and one.verb != verb]  # to say the same of what has come back
        else:
            standing.append(case.decision)
    if verb == "undo":
        standing.append(case.undoable)
    elif verb in ("allow", "disallow"):
        standing += [entry for subject, entry in site.casework.allowances(case).items() if subject in action.subjects]
    elif (verb in ("take", "release") and case.owner) or (verb == "snooze" and case.state(now_ms()) == "snoozed"):
        standing += [one for one in case.in_force if one.verb == ("snooze" if verb == "snooze" else "take")][-1:]
    elif verb == "unblock" and (table := site.detector.blocks()):
        for block in filter(None, map(table.blocks.get, action.lifts)):
            if not block.automatic and block.author != action.author:
                return f"{block.author} blocked calls {which_calls(block.scope)}"
    return next((f"{one.author} {deed(one, case)}" for one in standing if one and one.author != action.author), "")


def _digest(*content: object) -> str:
    return hashlib.blake2b(repr(content).encode(), digest_size=8).hexdigest()
