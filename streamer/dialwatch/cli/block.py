"""`dialwatch block`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.blocks.table import BlockTable
    from dialwatch.kafka.cluster import Cluster
    from dialwatch.storage.blocks import Block, Target

MOST_DIGITS = 15
DEFAULT_LENGTH = "24h"
MOST_SHOWN = 100


def block(
    subscriber: Annotated[str | None, Argument(help="The line to block. With nothing to block, show the list.")] = None,
    prefix: Annotated[str | None, Option("--range", metavar="PREFIX", help="Block calls to these numbers.")] = None,
    account: Annotated[str | None, Option(help="Block every line of this account.")] = None,
    caller_id: Annotated[str | None, Option(help="Block only its calls that show this caller id.")] = None,
    destination: Annotated[str | None, Option(metavar="PREFIX", help="Block only its calls to these numbers.")] = None,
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
    """Have the switch refuse a line's high-cost calls, an account's, all calls to a range, or a part of a trunk's."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.blocks import manual
    from dialwatch.blocks.table import BlockTable
    from dialwatch.cases.commands import new_action, noted
    from dialwatch.cases.effects import block_of
    from dialwatch.cases.wording import which_calls
    from dialwatch.records.times import now_ms

    target = _whole(cluster, subscriber, prefix, account)
    if caller_id is not None or destination is not None:
        target = _narrowed(cluster, target, caller_id, destination)
    if target is None:
        if remove or length or all_calls or reason:
            raise UserError("name a subscriber, a --range or an --account")
        return _list(cluster, ended, as_json)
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
    record = _record(BlockTable(), made)
    if as_json:
        return print(json.dumps(record))
    calls = f"{'All' if made.all_calls else 'High-cost'} calls {which_calls(target)}"
    screen.say(f"{calls} are blocked until {record['until']}. Emergency calls pass.")
    if kind == "account":
        screen.say(
            f"{len(made.lines):,} of its lines were found in recent calls. "
            "Any other is blocked if the switch tells the gate its account."
        )


def _whole(cluster: "Cluster", subscriber: str | None, prefix: str | None, account: str | None) -> "Target | None":
    from dialwatch.records.rules import check_subscriber
    from dialwatch.storage.blocks import Target

    settings = cluster.settings
    if sum(given is not None for given in (subscriber, prefix, account)) > 1:
        raise UserError(
            "name one thing: a subscriber, a --range or an --account. For a trunk's calls to a range, use --destination"
        )
    if subscriber is not None:
        return Target("line", check_subscriber(o.number(subscriber, settings), settings.dialect))
    if prefix is not None:
        return Target("range", prefix_of(prefix, settings.region))
    if account is None:
        return None
    if not account.strip() or len(account) > settings.limits.max_subscriber_chars:
        raise UserError(f"an account has from 1 to {settings.limits.max_subscriber_chars} characters")
    return Target("account", _text(account))


def _narrowed(cluster: "Cluster", trunk: "Target | None", caller_id: str | None, destination: str | None) -> "Target":
    from dialwatch.blocks.gate import blocked_caller_id

    settings = cluster.settings
    if trunk is None or (trunk.kind == "range" and destination is not None):
        raise UserError("--caller-id and --destination narrow the block of a trunk: name its line, or its --account")
    if caller_id is not None:
        trunk = trunk._replace(caller_id=blocked_caller_id(settings.dialect.plan_of_callers, _text(caller_id)))
        if not 0 < len(trunk.caller_id) <= settings.limits.max_subscriber_chars:
            raise UserError(
                f"a caller id is a number, or a name of up to {settings.limits.max_subscriber_chars} characters"
            )
    return trunk if destination is None else trunk._replace(destination=prefix_of(destination, settings.region))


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
    from dialwatch.cases.wording import narrowing
    from dialwatch.records.times import now_ms

    kind, name = target.subject
    what = f"{kind} {name}" + f" {narrowing(target)}" * target.is_narrow
    table = read_table(cluster)
    if lifted := table.on(target, now_ms()):
        on = {"scopes": (target,) * target.is_narrow, "lifts": tuple(block.id for block in lifted)}
        with noted(cluster, new_action(kind, name, "unblock", author, **on)):
            manual.lift(cluster, table, target, author)
    if not lifted:
        screen.say(f"{what[0].upper()}{what[1:]} has no block: `dialwatch block` lists those in force.")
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
    from dialwatch.cases.wording import narrowing
    from dialwatch.records.times import now_ms
    from dialwatch_core.attacks.totals import counted

    table = read_table(cluster)
    blocks = sorted(table.blocks.values() if ended else table.live(now_ms()), key=lambda block: -block.made_ms)
    if as_json:
        for block in blocks:
            print(json.dumps(_record(table, block)))
        return
    newest = f"; the newest {MOST_SHOWN}, and all are in --json" if len(blocks) > MOST_SHOWN else ""
    screen.say(counted(len(blocks), "block") + newest)
    for block in blocks[:MOST_SHOWN]:
        record = _record(table, block)
        calls = f"{record['calls']} calls {narrowing(block.scope)}".strip()
        head = f"{block.target}  {block.kind}  {calls}  {record['state'].replace('_', '-')}"
        screen.say(f"{head}  until {record['until']}", style="bold")
        screen.say(f"    by {block.author} at {record['made']}" + f": {block.reason}" * bool(block.reason))
        if lifted := record["lifted"]:
            screen.say(f"    lifted by {lifted['author']} at {lifted['at']}")


def _record(table: "BlockTable", block: "Block") -> dict[str, Any]:
    from dialwatch.records.times import format_time, now_ms

    lift = table.lifts.get(block.id)
    state = "report_only" if block.report_only else "active"
    if not table.is_live(block, now_ms()):
        state = "lifted" if lift else "expired"
    return {
        "kind": block.kind,
        "target": block.target,
        "caller_id": block.caller_id or None,
        "destination": block.destination or None,
        "calls": "all" if block.all_calls else "dear",
        "state": state,
        "made": format_time(block.made_ms // 1000 * 1000),
        "until": format_time(block.until_ms // 1000 * 1000),
        "author": block.author,
        "reason": block.reason,
        "automatic": block.automatic,
        "alert": block.alert or None,
        "lines": list(block.lines),
        "lifted": lift and {"at": format_time(lift.at_ms // 1000 * 1000), "author": lift.author},
    }


def prefix_of(text: str, region: str | None) -> str:
    """A range as an analyst may type it, in E.164."""
    from dialwatch_core.numbers.prefixes import is_destination_or_within, spellings_of_prefix

    prefix = "".join(character for character in text if character not in " .-()")
    digits = prefix.removeprefix("+")
    if digits.isascii() and digits.isdigit() and len(digits) <= MOST_DIGITS:
        if region:
            prefix = spellings_of_prefix(region, prefix)[-1]
        elif not prefix.startswith("+"):
            prefix = "+" + prefix.removeprefix("00")
        if is_destination_or_within(prefix):
            return prefix
    raise UserError(
        f"{text!r} is not a range: give a country code and any further digits, such as +25261234. "
        "Under +1, give the area code too"
    )
