"""A block as people and programs give it, and as they are shown it. `dialwatch block` and the API share these."""

from __future__ import annotations

from typing import Any

from dialwatch.blocks.gate import blocked_caller_id
from dialwatch.blocks.table import BlockTable
from dialwatch.errors import UserError
from dialwatch.records.rules import check_subscriber
from dialwatch.records.times import format_time, now_ms
from dialwatch.settings import Settings
from dialwatch.storage.blocks import Block, Kind, Target
from dialwatch_core.numbers.prefixes import is_destination_or_within, is_wider_than_a_range_at_home, spellings_of_prefix
from dialwatch_core.numbers.spelling import normalise_subscriber

MOST_DIGITS = 15


def target_of(
    settings: Settings,
    kind: Kind,
    name: str,
    caller_id: str | None = None,
    destination: str | None = None,
    callers: str | None = None,
) -> Target:
    """As it was typed, in the gate's spelling."""
    most = settings.limits.max_subscriber_chars
    name = name.strip()
    if kind == "range":
        if destination is not None:
            raise UserError("a destination narrows the block of a trunk: name its line, or its account")
        name = prefix_of(name, settings.region)
    elif not 0 < len(name) <= most or name != name.encode(errors="replace").decode():
        raise UserError(f"the name of {'a line' if kind == 'line' else 'an account'} is text of 1 to {most} characters")
    elif kind == "line":
        name = check_subscriber(normalise_subscriber(settings.dialect.plan, name), settings.dialect)
    if callers is not None:
        if (caller_id, destination) != (None, None):
            raise UserError("a block of incoming calls names their callers, and neither a caller id nor a destination")
        callers = _callers_of(callers, settings.region)
        if kind == "range" and callers != name:
            raise UserError("the callers of a range's incoming calls are that range")
        return Target(kind, name, callers=callers)
    if caller_id is not None:
        typed = caller_id.encode(errors="replace").decode().strip()
        caller_id = blocked_caller_id(settings.dialect.plan_of_callers, typed)
        if not 0 < len(caller_id) <= most:
            raise UserError(f"a caller id is a number, or a name of up to {most} characters")
    return Target(kind, name, caller_id or "", "" if destination is None else prefix_of(destination, settings.region))


def prefix_of(text: str, region: str | None) -> str:
    """A range as an analyst may type it, in E.164."""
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


def _callers_of(text: str, region: str | None) -> str:
    prefix = prefix_of(text, region)
    if region and is_wider_than_a_range_at_home(region, prefix):
        raise UserError(
            f"{prefix} is too wide, since the emergency services may call from any number at home. "
            "Give a whole number, or all but its last few digits"
        )
    return prefix


def block_record(table: BlockTable, block: Block) -> dict[str, Any]:
    lift = table.lifts.get(block.id)
    state = "report_only" if block.report_only else "active"
    if not table.is_live(block, now_ms()):
        state = "lifted" if lift else "expired"
    return {
        "id": block.id,
        "kind": block.kind,
        "target": block.target,
        "caller_id": block.caller_id or None,
        "destination": block.destination or None,
        "direction": "in" if block.callers else "out",
        "callers": block.callers or None,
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
