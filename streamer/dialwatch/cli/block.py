"""`dialwatch block`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.cluster import Cluster
    from dialwatch.storage.blocks import Kind, Target

DEFAULT_LENGTH = "24h"
MOST_SHOWN = 100


def block(
    subscriber: Annotated[str | None, Argument(help="The line to block. With nothing to block, show the list.")] = None,
    prefix: Annotated[str | None, Option("--range", metavar="PREFIX", help="Block calls to these numbers.")] = None,
    account: Annotated[str | None, Option(help="Block every line of this account.")] = None,
    caller_id: Annotated[str | None, Option(help="Block only its calls that show this caller id.")] = None,
    destination: Annotated[str | None, Option(metavar="PREFIX", help="Block only its calls to these numbers.")] = None,
    callers: Annotated[
        str | None, Option("--from", metavar="PREFIX", help="Refuse incoming calls from these numbers instead.")
    ] = None,
    length: Annotated[str | None, Option("--for", help=f"How long it lasts (default {DEFAULT_LENGTH}).")] = None,
    all_calls: Annotated[
        bool, Option("--all-calls", help="Not only the high-cost ones. Emergency calls pass.")
    ] = False,
    reason: Annotated[str, Option(help="Why, for whoever reads the list.")] = "",
    author: Annotated[str | None, Option(help="Who does this (default: your login name).")] = None,
    remove: Annotated[bool, Option("--remove", help="Lift its blocks, manual and automatic.")] = False,
    ended: Annotated[bool, Option("--ended", help="List the blocks that ended in the last week too.")] = False,
    as_json: o.AsJson = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Have the switch refuse a line's high-cost calls, an account's, a part of a trunk's, or a range's either way."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.blocks import manual
    from dialwatch.blocks.table import BlockTable
    from dialwatch.blocks.terms import block_record, target_of
    from dialwatch.cases.commands import new_action, noted
    from dialwatch.cases.effects import block_of
    from dialwatch.cases.wording import which_calls
    from dialwatch.records.times import now_ms

    named: dict[Kind, str | None] = {"line": subscriber, "range": prefix, "account": account}
    given = [(kind, name) for kind, name in named.items() if name is not None]
    if len(given) > 1:
        raise UserError(
            "name one thing: a subscriber, a --range or an --account. For a trunk's calls to a range, use --destination"
        )
    if not given and (caller_id, destination) != (None, None):
        raise UserError("--caller-id and --destination narrow the block of a trunk: name its line, or its --account")
    if prefix is not None and callers is not None:
        raise UserError("--range blocks calls to those numbers and --from calls from them: give each its own command")
    if not given and callers is not None:
        given = [("range", callers)]
    if not given:
        if remove or length or all_calls or reason:
            raise UserError("name a subscriber, a --range or an --account")
        return _list(cluster, ended, as_json)
    target = target_of(cluster.settings, *given[0], caller_id, destination, callers)
    if ended:
        raise UserError("--ended is for the list, and takes no subscriber, range or account")
    if remove and (length or all_calls):
        raise UserError("--remove lifts every block for good, so it takes neither --for nor --all-calls")
    kind, name = target.subject
    author = _text(author or o.login_name())
    if remove:
        return _remove(cluster, target, author)
    length_ms = _length_ms(length or DEFAULT_LENGTH)
    all_calls = all_calls or kind == "range" or target.is_narrow
    terms = {"until_ms": now_ms() + length_ms, "everything": all_calls, "scopes": (target,) * target.is_narrow}
    action = new_action(kind, name, "block", author, text=_text(reason), **terms)
    with noted(cluster, action):
        made = manual.place(cluster, block_of(action, target))
    record = block_record(BlockTable(), made)
    if as_json:
        return print(json.dumps(record))
    calls = f"{'All' if made.all_calls else 'High-cost'} calls {which_calls(target)}"
    screen.say(f"{calls} are blocked until {record['until']}. Emergency calls pass.")
    if kind == "account":
        screen.say(
            f"{len(made.lines):,} of its lines were found in recent calls. "
            "Any other is blocked if the switch tells the gate its account."
        )


def _text(typed: str) -> str:
    return typed.encode(errors="replace").decode().strip()


def _length_ms(text: str) -> int:
    from dialwatch.settings import spans
    from dialwatch.settings.acting import block_length

    try:
        return round(spans.seconds(block_length(text)) * 1000)
    except ValueError as error:
        raise UserError(f"--for: {error}") from None


def _remove(cluster: "Cluster", target: "Target", author: str) -> None:
    from dialwatch.blocks import manual
    from dialwatch.blocks.table import read_table
    from dialwatch.cases.commands import new_action, noted
    from dialwatch.cases.wording import narrowing, which_calls
    from dialwatch.records.times import now_ms

    kind, name = target.subject
    what = f"{kind} {name}" + f" {narrowing(target)}" * target.is_narrow
    if target.callers:
        what = f"calls {which_calls(target)}"
    table = read_table(cluster)
    if lifted := table.on(target, now_ms()):
        on = {"scopes": (target,) * target.is_narrow, "lifts": tuple(block.id for block in lifted)}
        with noted(cluster, new_action(kind, name, "unblock", author, **on)):
            manual.lift(cluster, table, target, author)
    if not lifted:
        has = "have" if target.callers else "has"
        screen.say(f"{what[0].upper()}{what[1:]} {has} no block: `dialwatch block` lists those in force.")
    elif any(block.automatic for block in lifted):
        screen.say(f"The block of {what} is lifted, and none is made automatically in its place.")
    else:
        screen.say(f"The block of {what} is lifted.")
    holding = [block for block in table.of(kind, name) if table.is_live(block, now_ms()) and not block.report_only]
    if others := {block.scope for block in holding} - {target}:
        screen.say(f"Its other blocks still hold ({len(others):,}): `dialwatch block` lists them.")
    for other in table.of("member", name) if kind == "line" else ():
        if table.is_live(other, now_ms()) and not other.report_only and not other.scope.is_narrow:
            screen.say(f"Its account, {other.target}, is still blocked.")


def _list(cluster: "Cluster", ended: bool, as_json: bool) -> None:
    from dialwatch.blocks.table import read_table
    from dialwatch.blocks.terms import block_record
    from dialwatch.cases.wording import narrowing
    from dialwatch.records.times import now_ms
    from dialwatch_core.attacks.totals import counted

    table = read_table(cluster)
    blocks = sorted(table.blocks.values() if ended else table.live(now_ms()), key=lambda block: -block.made_ms)
    if as_json:
        for block in blocks:
            print(json.dumps(block_record(table, block)))
        return
    newest = f"; the newest {MOST_SHOWN}, and all are in --json" if len(blocks) > MOST_SHOWN else ""
    screen.say(counted(len(blocks), "block") + newest)
    for block in blocks[:MOST_SHOWN]:
        record = block_record(table, block)
        calls = f"{record['calls']} calls {narrowing(block.scope)}".strip()
        head = f"{block.target}  {block.kind}  {calls}  {record['state'].replace('_', '-')}"
        screen.say(f"{head}  until {record['until']}", style="bold")
        screen.say(f"    by {block.author} at {record['made']}" + f": {block.reason}" * bool(block.reason))
        if lifted := record["lifted"]:
            screen.say(f"    lifted by {lifted['author']} at {lifted['at']}")
