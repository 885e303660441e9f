"""Acting on a case or on some of its lines, and changing a line's profile."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from dialwatch.cases.case import Case
from dialwatch.cases.casework import Conflict
from dialwatch.cases.policies import Edition
from dialwatch.cases.scope import Choice, narrow_offers
from dialwatch.cases.table import key_of
from dialwatch.errors import UserError
from dialwatch.kafka.policies import PolicyConflict
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.times import LATEST, now_ms
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.case import RUN, line_shown, lines_among, saw_in, show_case
from dialwatch.serve.page.profile import Profiled
from dialwatch.serve.page.questions import ask_first
from dialwatch.serve.page.site import Admin, Analyst, Form, Site, TheSite, action_id, key_of_target, number_in, redirect
from dialwatch.settings.acting import LONGEST_BLOCK_DAYS
from dialwatch.storage.cases import Action, Verb
from dialwatch_core.calls import HOUR
from dialwatch_core.policy.policy import Policy

MOST_REASON_CHARS = 300

_VERBS = set(get_args(Verb)) - {"rollback", "withdraw"}

router = APIRouter()


@router.post("/cases/{name}")
def act(request: Request, site: TheSite, user: Analyst, form: Form, name: str, line: str = "") -> Response:
    """A note that has been typed is kept first, whatever the decision and whatever becomes of that.

    The verb comes as `alone` if it is on the line that is shown, and as `sure` once a question has been answered.
    """
    case = site.case(name, line)
    verb = form.get("verb") or form.get("alone") or form.get("sure", "")
    draft = form.get("text", "")
    try:
        if draft.strip() and verb != "note":
            case = site.table.holding(_act(site, user, case, "note", form))
            draft = ""
        action = _act(site, user, case, verb, form)
        site.casework.confirm([action])
    except Refused as refusal:
        return show_case(request, site, user, site.case(name, line), refusal, form, draft)
    kept = {name: request.query_params.get(name) for name in RUN}
    saw = saw_in(form) if verb == "note" else ""
    return redirect(site.url_of(site.table.holding(action), "", **kept, saw=saw, after=key_of(action)))


@router.post("/cases/{name}/profile")
def change_profile(
    request: Request, site: TheSite, user: Admin, form: Form, name: str, line: str = "", show: str = ""
) -> Response:
    """It makes a new version of the policy, and a note in the case's history. The case's own guard stays as it was."""
    case = site.case(name, line)
    seen = int(number_in(form.get("version", ""), "The version"))
    deeds = []

    def make(live: Edition) -> Policy:
        profiled = Profiled.of(case, line_shown(case, show), live)
        if form.get("whose") != profiled.key:
            raise Refused(409, "Nothing was changed, because the case shows another line by now.")
        if live.number != seen:
            raise PolicyConflict(live.version)
        whom = form.get("whom", profiled.kind)
        if form.get("change") == "limits":
            change = profiled.limited(form, whom == "all")
        else:
            change = profiled.given(whom, form.get("profile", ""))
        deeds.append(change.deed)
        policy = site.policies.amended(live.policy, change.tables)
        if form.get("sure") != f"{form.get('profile')} {whom}":
            profiled.ask_about_receivers(policy, whom)
        return policy

    try:
        with refusing():
            made = site.policies.change(make, user.name, f"on the page, in case {case.id}", seen)
    except Refused as refusal:
        return show_case(request, site, user, case, refusal, profile_form=None if refusal.status == 409 else form)
    after = ""
    if made.version and made.number > seen:
        text = f"{deeds[-1]}, as version {made.number} of the policy."
        with suppress(UserError):  # the policy's own history has it
            note = site.casework.act(case, "note", user.name, id=f"policy-{made.version.id}", text=text)
            case, after = site.table.holding(note), key_of(note)
    kept = {name: request.query_params.get(name) for name in (*RUN, "saw")}
    return redirect(site.url_of(case, "", **kept, after=after))


@contextmanager
def refusing() -> Iterator[None]:
    """Around an action."""
    try:
        yield
    except Conflict as conflict:
        raise Refused(409, str(conflict)) from None
    except PolicyConflict as conflict:
        raise Refused(409, f"Nothing was changed, because {conflict}.") from None
    except NoAnswer as silence:
        raise Refused(503, f"That is not confirmed, since {silence}. Send it again: it will count once.") from None
    except UserError as error:
        raise Refused(400, str(error)) from None


def _act(site: Site, user: User, case: Case, verb: Any, form: QueryParams) -> Action:
    if verb not in _VERBS or case.kind == "model":
        raise Refused(400, "There is no such action.")
    step = None if verb == "note" else int(number_in(form.get("step", ""), "The step"))
    chosen = form.get("shown" if form.get("alone") else "only", "")
    only = lines_among(case, [chosen])
    if (chosen or form.get("alone")) and not only:
        raise Refused(400, "Nothing was changed, because that line is no longer in this case.")
    what = form.get("block-what", "") if verb == "block" and not only else ""
    narrow = next((one for one in narrow_offers(case) if key_of_target(one) == what), None)
    if what not in ("", "whole") and narrow is None:
        raise Refused(400, "Nothing was blocked. Choose what to block on this trunk.")
    choice = Choice(
        seen=set(form.get("seen", "").split()),
        left_out=set() if only else set(lines_among(case, set(form.getlist("left-out")))),
        only="".join(only),
        moment_ms=int(number_in(form.get("moment") or "0", "The moment", 0, LATEST)) or None,
        narrow=narrow,
        whole=what == "whole",
        listed_ms=int(number_in(form.get("listed") or "0", "The time", 0, LATEST)),
    )
    details = _details(site, case, verb, form)
    once = action_id(user, form, details["text"] if verb == "note" else sorted(form.multi_items()))
    vet = (lambda action: None) if form.get("sure") == verb else partial(ask_first, site, case)
    with refusing():
        return site.casework.act(case, verb, user.name, step, choice, once, vet, **details)


def _details(site: Site, case: Case, verb: str, form: QueryParams) -> dict[str, Any]:
    if verb == "note":
        return {"text": form.get("text", "").replace("\r\n", "\n").strip()}
    if verb not in ("block", "allow", "snooze"):
        return {}
    hours = number_in(form.get(f"{verb}-hours", ""), "The hours", 0.01, 24 * LONGEST_BLOCK_DAYS)
    return terms_of(site, case, verb, round(hours * HOUR), form.get(f"{verb}-scope") == "all")


def terms_of(site: Site, case: Case, verb: str, length_ms: int, everything: bool) -> dict[str, Any]:
    """Of a block, an allowance or a snooze."""
    reason = site.summary_of(case)[:MOST_REASON_CHARS] if verb == "block" else ""
    return {"until_ms": now_ms() + length_ms, "everything": everything, "text": reason}
