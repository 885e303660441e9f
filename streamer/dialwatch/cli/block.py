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
    from dialwatch.storage.blocks import Block, Kind

MOST_DIGITS = 15
DEFAULT_LENGTH = "24h"
MOST_SHOWN = 100


def block(
    subscriber: Annotated[str | None, Argument(help="The line to block. With nothing to block, show the list.")] = None,
    prefix: Annotated[str | None, Option("--range", metavar="PREFIX", help="Block calls to these numbers.")] = None,
    account: Annotated[str | None, Option(help="Block every line of this account.")] = None,
    length: Annotated[str | None, Option("--for", help=f"How long it lasts (default {DEFAULT_LENGTH}).")] = None,
    all_calls: Annotated[bool, Option("--all-calls", help="Not only the dear ones. Emergency calls pass.")] = False,
    reason: Annotated[str, Option(help="Why, for whoever reads the list.")] = "",
    author: Annotated[str | None, Option(help="Who does this (default: your login name).")] = None,
    remove: Annotated[bool, Option("--remove", help="Lift its blocks, manual and automatic.")] = False,
    ended: Annotated[bool, Option("--ended", help="List the blocks that ended in the last week too.")] = False,
    as_json: o.AsJson = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Have the switch refuse a line's dear calls, an account's, or all calls to a range."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.blocks import manual
    from dialwatch.blocks.table import BlockTable
    from dialwatch.cases.commands import note_action

    chosen = _target(cluster, subscriber, prefix, account)
    if chosen is None:
        if remove or length or all_calls or reason:
            raise UserError("name a subscriber, a --range or an --account")
        return _list(cluster, ended, as_json)
    if ended:
        raise UserError("--ended is for the list, and takes no subscriber, range or account")
    if remove and (length or all_calls):
        raise UserError("--remove lifts every block for good, so it takes neither --for nor --all-calls")
    kind, target = chosen
    author = _text(author or o.login_name())
    if remove:
        return _remove(cluster, kind, target, author)
    length_ms = _length_ms(length or DEFAULT_LENGTH)
    made = manual.place(cluster, kind, target, length_ms, all_calls or kind == "range", author, _text(reason))
    note_action(cluster, kind, target, "block", author, id=made.id, until_ms=made.until_ms, everything=made.all_calls)
    record = _record(BlockTable(), made)
    if as_json:
        return print(json.dumps(record))
    calls = f"{'All' if made.all_calls else 'Dear'} calls {'to' if kind == 'range' else 'from'}"
    screen.say(f"{calls} {kind} {target} are blocked until {record['until']}. Emergency calls pass.")
    if kind == "account":
        screen.say(
            f"{len(made.lines):,} of its lines were found in recent calls. "
            "Any other is blocked if the switch tells the gate its account."
        )


def _target(
    cluster: "Cluster", subscriber: str | None, prefix: str | None, account: str | None
) -> "tuple[Kind, str] | None":
    from dialwatch.records.rules import check_subscriber

    settings = cluster.settings
    if sum(given is not None for given in (subscriber, prefix, account)) > 1:
        raise UserError("name one thing: a subscriber, a --range or an --account")
    if subscriber is not None:
        return "line", check_subscriber(o.number(subscriber, settings), settings.dialect)
    if prefix is not None:
        return "range", prefix_of(prefix, settings.region)
    if account is None:
        return None
    if not account.strip() or len(account) > settings.limits.max_subscriber_chars:
        raise UserError(f"an account has from 1 to {settings.limits.max_subscriber_chars} characters")
    return "account", _text(account)


def _text(typed: str) -> str:
    return typed.encode(errors="replace").decode().strip()


def _length_ms(text: str) -> int:
    from dialwatch.settings import spans
    from dialwatch.settings.acting import block_length

    try:
        return round(spans.seconds(block_length(text)) * 1000)
    except ValueError as error:
        raise UserError(f"--for: {error}") from None


def _remove(cluster: "Cluster", kind: "Kind", target: str, author: str) -> None:
    from dialwatch.blocks import manual
    from dialwatch.blocks.table import read_table
    from dialwatch.cases.commands import note_action
    from dialwatch.records.times import now_ms

    table = read_table(cluster)
    lifted = manual.lift(cluster, table, kind, target, author)
    if lifted:
        note_action(cluster, kind, target, "unblock", author)
    if not lifted:
        screen.say(f"{kind.capitalize()} {target} has no block: `dialwatch block` lists those in force.")
    elif any(block.automatic for block in lifted):
        screen.say(f"The block of {kind} {target} is lifted, and none is made automatically in its place.")
    else:
        screen.say(f"The block of {kind} {target} is lifted.")
    for other in table.of("member", target) if kind == "line" else ():
        if table.is_live(other, now_ms()) and not other.report_only:
            screen.say(f"Its account, {other.target}, is still blocked.")


def _list(cluster: "Cluster", ended: bool, as_json: bool) -> None:
    from dialwatch.blocks.table import read_table
    from dialwatch.records.times import now_ms

    table = read_table(cluster)
    blocks = sorted(table.blocks.values() if ended else table.live(now_ms()), key=lambda block: -block.made_ms)
    if as_json:
        for block in blocks:
            print(json.dumps(_record(table, block)))
        return
    newest = f"; the newest {MOST_SHOWN}, and all are in --json" if len(blocks) > MOST_SHOWN else ""
    screen.say(f"{len(blocks):,} blocks{newest}")
    for block in blocks[:MOST_SHOWN]:
        record = _record(table, block)
        head = f"{block.target}  {block.kind}  {record['calls']} calls  {record['state'].replace('_', '-')}"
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
