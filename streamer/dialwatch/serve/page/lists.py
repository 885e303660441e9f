"""The lists of what is blocked and allowed."""

import heapq
from collections.abc import Container, Sequence

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from dialwatch.cases.casework import Conflict
from dialwatch.cases.effects import origin_of
from dialwatch.cases.queue import searched_for
from dialwatch.cases.scope import Choice
from dialwatch.errors import UserError
from dialwatch.records.times import now_ms
from dialwatch.serve.page.access import Refused, User
from dialwatch.serve.page.actions import refusing
from dialwatch.serve.page.site import Analyst, Form, Site, TheSite, Viewer, action_id, number_in, redirect, url
from dialwatch.storage.blocks import Block, Target
from dialwatch.storage.cases import Action
from dialwatch_core.directory import Search, mentions

MOST_LISTED = 200

router = APIRouter(prefix="/lists")


@router.get("")
def lists(request: Request, site: TheSite, user: Viewer, find: str = "", case: str = "", done: str = "") -> Response:
    """`done` is an action on that `case`, whose outcome is shown."""
    found = site.table.get(case)
    outcome = next(((found, action) for action in found.actions if action.id == done), None) if found else None
    return _show(request, site, user, find, outcome=outcome)


@router.post("")
def take_off_a_list(request: Request, site: TheSite, user: Analyst, form: Form) -> Response:
    """What is blocked or allowed need not have a case, so it is named in the form."""
    find = form.get("find", "")
    try:
        with refusing():
            action = _take_off(site, user, form)
    except Refused as refusal:
        return _show(request, site, user, find, refusal)
    site.casework.confirm([action])
    case = site.table.holding(action)
    is_done = any(other.id == action.id and other.status == "done" for other in case.actions)
    return redirect(url("/lists", find=find, case=case.id, done=action.id) if is_done else site.url_of(case))


def _take_off(site: Site, user: User, form: QueryParams) -> Action:
    """It is on the one entry of its row, and only if that was not out of date."""
    listed = QueryParams(form.get("listed", ""))
    kind, name, verb = listed.get("kind"), listed.get("name"), form.get("verb")
    if verb not in ("unblock", "disallow") or kind not in ("line", "account", "range") or not name:
        raise Refused(400, "The form is not complete.")
    target = Target(kind, name, *(listed.get(field, "") for field in Target._fields[2:]))  # type: ignore[arg-type]
    at_ms = int(number_in(listed.get("at", ""), "The time"))
    once = action_id(user, form, verb, str(listed))
    if verb == "unblock":
        return lift(site, user, target, listed.get("block", ""), at_ms, once)
    case = site.table.find(kind, name)

    def vet(action: Action) -> None:
        until_ms = next((entry.until_ms for entry in site.detector.allowed() if entry.name == name), None)
        if until_ms != at_ms:
            entry = site.table.allowance(kind, name) if until_ms else None
            who = entry.author if entry else "somebody"
            raise Conflict(f"{who} allowed it anew" if until_ms else f"{who} took it off the allow-list")

    return site.casework.act(case, "disallow", user.name, case.step, None, once, vet, targets=(target.subject,))


def lift(site: Site, user: User, target: Target, id: str, listed_ms: int | None = None, once: str = "") -> Action:
    """One block, on the case where it was made. Its line may have had a later case."""
    blocks = site.detector.blocks()
    block = blocks.blocks.get(id) if blocks else None
    made = origin_of(block, site.table) if block else None
    case = made[0] if made else site.table.find(*target.subject)
    on = {"targets": (target.subject,), "scopes": (target,) * target.is_narrow, "lifts": (id,)}
    return site.casework.act(case, "unblock", user.name, case.step, Choice(listed_ms=listed_ms), once, **on)  # type: ignore[arg-type]


def _show(
    request: Request, site: Site, user: User, find: str, refusal: Refused | None = None, outcome: object = None
) -> Response:
    """To find a line is to find what its account has too."""
    words = searched_for(find, site.settings.region)
    cases = [case for word in words for case in site.table.of("line", word) if case.kind == "line"]
    accounts = {account for case in cases for account in case.accounts}
    no_accounts = ""
    try:
        if words:  # by way of the workers, which hold no line that has been erased
            accounts.update(map(site.detector.accounts().of, site.detector.lines(Search(list(words))).lines))
    except UserError as error:
        no_accounts = f"The entries of a line's account may be missing, since {error}."
    table = site.detector.blocks()
    live = table.live(now_ms()) if table else []
    blocks = [block for block in live if _bears_on(block, words, accounts)] if words else live
    try:
        allowed = site.detector.allowed()
        allowed = [one for one in allowed if not words or one.name in accounts or mentions(one.name.lower(), words)]
        no_allowed = ""
    except UserError as error:
        allowed = []
        no_allowed = f"The allow-list cannot be shown, since {error}."
    return site.render(
        request,
        "lists.html",
        user,
        refusal.status if refusal else 200,
        refusal=refusal,
        outcome=outcome,
        find=find,
        table=site.table,
        knows_blocks=table is not None,
        blocks=heapq.nlargest(MOST_LISTED, blocks, lambda block: block.made_ms),
        block_count=len(blocks),
        allowed=allowed[:MOST_LISTED],
        allowed_count=len(allowed),
        no_allowed=no_allowed,
        no_accounts=no_accounts,
    )


def _bears_on(block: Block, words: Sequence[str], accounts: Container[str]) -> bool:
    prefix = block.target if block.kind == "range" else block.destination or block.callers
    return (
        mentions("\n".join((*block.scope[1:], *block.lines)).lower(), words)
        or (block.kind == "account" and block.target in accounts)
        or (bool(prefix) and any(word.startswith(prefix) for word in words))
    )
