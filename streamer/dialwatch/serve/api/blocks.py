"""Listing, adding and lifting blocks. Each change is an action, in the history of its subject's case."""

from typing import Annotated

from fastapi import Query, Response

from dialwatch.blocks.table import BlockTable
from dialwatch.blocks.terms import block_record, target_of
from dialwatch.cases.effects import block_of
from dialwatch.cases.scope import Choice
from dialwatch.kafka.requests import NoAnswer
from dialwatch.records.times import now_ms
from dialwatch.serve.api.actions import Attempt, Key, lasting_terms, settled
from dialwatch.serve.api.guard import Analyst, Viewer, answer, api_router
from dialwatch.serve.api.paging import cursor_of, page_by_id, resumed
from dialwatch.serve.api.schemas import BlockPage, BlockQuestion, BlockRecord, BlockRequest
from dialwatch.serve.page.access import Refused
from dialwatch.serve.page.actions import refusing
from dialwatch.serve.page.lists import lift
from dialwatch.serve.page.site import Site, TheSite
from dialwatch.storage.blocks import Block

_UNDER_WAY = {"model": BlockRecord, "description": "It is recorded, and will be carried out."}

router = api_router("blocks")


@router.get("/blocks", response_model=BlockPage)
def list_blocks(site: TheSite, user: Viewer, asked: Annotated[BlockQuestion, Query()]) -> Response:
    """In order of id."""
    asked, after = resumed(asked, str)
    table = _table(site)
    blocks = list(table.blocks.copy().values()) if asked.ended else table.live(now_ms())
    if asked.kind:
        blocks = [block for block in blocks if block.kind == asked.kind]
    if asked.target:
        names = {asked.target, target_of(site.settings, asked.kind or "line", asked.target).name}
        blocks = [block for block in blocks if block.target in names]
    page, has_more = page_by_id(blocks, after or "", asked.limit)
    cursor = cursor_of(asked, page[-1].id) if has_more else None
    return answer({"blocks": [block_record(table, block) for block in page], "next": cursor, "total": len(blocks)})


@router.post("/blocks", status_code=201, response_model=BlockRecord, responses={202: _UNDER_WAY})
def add_block(site: TheSite, user: Analyst, asked: BlockRequest, key: Key = None) -> Response:
    """It stands beside any others on the same calls. Emergency calls always pass."""
    target = target_of(site.settings, asked.kind, asked.target, asked.caller_id, asked.destination, asked.callers)
    site.detector.catch_up()
    case = site.table.find(*target.subject)
    attempt = Attempt(site, user, "blocks", asked, key)
    terms = lasting_terms(site, case, "block", asked, asked.all_calls or target.is_narrow)
    terms |= {"text": asked.reason or "", "targets": (target.subject,), "scopes": (target,) * target.is_narrow}
    with refusing():
        action = attempt.earlier(case, "block") or attempt.take(case, "block", case.step, Choice(whole=True), **terms)
    _, action = settled(site, action)
    table = site.detector.blocks() or BlockTable()
    block = block_of(action, target)
    return answer(block_record(table, table.blocks.get(block.id, block)), 201 if action.status == "done" else 202)


@router.get("/blocks/{id}", response_model=BlockRecord)
def get_block(site: TheSite, user: Viewer, id: str) -> Response:
    """It is kept for a week after its end."""
    return answer(block_record(_table(site), _block(site, id)))


@router.delete("/blocks/{id}", response_model=BlockRecord, responses={202: _UNDER_WAY})
def lift_block(site: TheSite, user: Analyst, id: str) -> Response:
    """Only this one. If it has ended already, nothing changes."""
    block = _block(site, id)
    if _table(site).is_live(block, now_ms()):
        site.detector.catch_up()
        with refusing():
            settled(site, lift(site, user, block.scope, block.id))
    table = _table(site)
    return answer(block_record(table, block), 202 if table.is_live(block, now_ms()) else 200)


def _table(site: Site) -> BlockTable:
    if (table := site.detector.blocks()) is None:
        raise NoAnswer("this server does not have the blocks")
    return table


def _block(site: Site, id: str) -> Block:
    if (block := _table(site).blocks.get(id)) is None:
        raise Refused(404, "There is no such block.")
    return block
