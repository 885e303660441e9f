"""Acting on a case, or on some of its lines."""

from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from dialwatch.cases.case import Case
from dialwatch.cases.casework import Conflict
from dialwatch.cases.scope import Choice, narrow_offers
from dialwatch.errors import UserError
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.times import LATEST, now_ms
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.case import lines_among, show_case
from dialwatch.serve.page.site import Analyst, Form, Site, TheSite, key_of_target, number_in, redirect, url
from dialwatch.settings.acting import LONGEST_BLOCK_DAYS
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action, Verb
from dialwatch_core.calls import HOUR

MOST_REASON_CHARS = 300

_VERBS = set(get_args(Verb)) - {"rollback", "withdraw"}

router = APIRouter()


@router.post("/cases/{name}")
def act(request: Request, site: TheSite, user: Analyst, form: Form, name: str, line: str = "") -> Response:
    """A note that has been typed is kept first, whatever the decision and whatever becomes of that."""
    case = site.case(name, line)
    verb = form.get("verb", "")
    draft = form.get("text", "")
    try:
        if draft.strip() and verb != "note":
            case = site.table.holding(_act(site, user, case, "note", form))
            draft = ""
        action = _act(site, user, case, verb, form)
        site.casework.confirm([action])
    except Refused as refusal:
        return show_case(request, site, user, site.case(name, line), refusal, draft, form.getlist("left-out"))
    kept = {name: request.query_params.get(name) for name in ("view", "skip", "at", "show", "lines", "to")}
    return redirect(site.url_of(site.table.holding(action), "", **kept))


@router.post("/lists")
def take_off_a_list(site: TheSite, user: Analyst, form: Form) -> Response:
    """What is blocked or allowed need not have a case, so it is named in the form."""
    listed = QueryParams(form.get("listed", ""))
    kind = listed.get("kind")
    name = listed.get("name")
    verb = form.get("verb", "")
    if verb not in ("unblock", "disallow") or kind not in ("line", "account", "range") or not name:
        raise Refused(400, "The form is not complete.")
    if verb == "disallow" and site.table.find("account", name).incidents:
        kind = "account"
    case = site.table.find(kind, name)
    target = Target(kind, name, listed.get("caller_id", ""), listed.get("destination", ""))  # type: ignore[arg-type]
    details = {"targets": (target.subject,), "scopes": (target,) * (verb == "unblock" and target.is_narrow)}
    action = _act(site, user, case, verb, QueryParams(step=str(case.step)), **details)
    site.casework.confirm([action])
    case = site.table.holding(action)
    is_done = any(other.id == action.id and other.status == "done" for other in case.actions)
    return redirect(url("/lists") if is_done else site.url_of(case))


def _act(site: Site, user: User, case: Case, verb: Any, form: QueryParams, **details: Any) -> Action:
    if verb not in _VERBS or case.kind == "model":
        raise Refused(400, "There is no such action.")
    step = None if verb == "note" else int(number_in(form.get("step", ""), "The step"))
    only = lines_among(case, [form.get("only", "")])
    if form.get("only") and not only:
        raise Refused(409, "Nothing was changed, because that line is no longer in this case.")
    what = form.get("block-what", "") if verb == "block" else ""
    narrow = next((one for one in narrow_offers(case) if key_of_target(one) == what), None)
    if what not in ("", "whole") and narrow is None:
        raise Refused(400, "Nothing was blocked. Choose what to block on this trunk.")
    choice = Choice(
        seen=set(form.get("seen", "").split()),
        left_out=set(lines_among(case, set(form.getlist("left-out")))),
        only="".join(only),
        moment_ms=int(number_in(form.get("moment") or "0", "The moment", 0, LATEST)) or None,
        narrow=narrow,
        whole=what == "whole",
    )
    try:
        return site.casework.act(case, verb, user.name, step, choice, **details, **_details(site, case, verb, form))
    except Conflict as conflict:
        raise Refused(409, str(conflict)) from None
    except NoAnswer as silence:
        raise Refused(503, f"That is not confirmed, since {silence}. Reload the case to see if it was kept.") from None
    except UserError as error:
        raise Refused(400, str(error)) from None


def _details(site: Site, case: Case, verb: str, form: QueryParams) -> dict[str, Any]:
    if verb == "note":
        return {"text": form.get("text", "").replace("\r\n", "\n").strip()}
    if verb not in ("block", "allow", "snooze"):
        return {}
    hours = number_in(form.get(f"{verb}-hours", ""), "The hours", 0.01, 24 * LONGEST_BLOCK_DAYS)
    details: dict[str, Any] = {"until_ms": now_ms() + round(hours * HOUR)}
    details["everything"] = form.get(f"{verb}-scope") == "all"
    if verb == "block":
        details["text"] = site.summary_of(case)[:MOST_REASON_CHARS]
    return details
