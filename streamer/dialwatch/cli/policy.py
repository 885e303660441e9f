"""`dialwatch policy`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.policies import PolicyTopic
    from dialwatch.storage.policies import Version
    from dialwatch_core.policy.policy import Policy

_SHOWN_AT = "# Saved while version {} was live."
_SHOWN_AT_PATTERN = re.compile("^" + _SHOWN_AT.format(r"(\d{1,9})"), re.MULTILINE)


def policy(
    file: Annotated[Path | None, Argument(help="A TOML file of profiles, accounts and lines.")] = None,
    history: Annotated[bool, Option("--history", help="List the versions.")] = False,
    undo: Annotated[bool, Option("--undo", help="Take back the last change. Again, and it goes further back.")] = False,
    version: Annotated[int | None, Option(help="Show this version, and not the live one.")] = None,
    line: Annotated[str | None, Option(help="Show only this line's profile.")] = None,
    account: Annotated[str | None, Option(help="Or this account's, or that of the line in this account.")] = None,
    force: Annotated[bool, Option("--force", help="Replace changes made since the file was saved.")] = False,
    author: Annotated[str | None, Option(help="Who does this (default: your login name).")] = None,
    region: o.Region = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Make a policy live on every worker and server. With no file, show the live one."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.kafka.policies import MOST_TEXT_CHARS, PolicyTopic
    from dialwatch.records.policies import read_policy

    if sum((file is not None, history, undo, (version, line, account) != (None, None, None))) > 1:
        raise UserError("give only one of a file, --history, --undo, and what to show")
    settings = cluster.settings
    new = read_policy(file, settings.dialect) if file else None
    cluster.require(read=[cluster.policy], write=[cluster.policy] if file or undo else [])
    topic = PolicyTopic(cluster)
    before = topic.live
    author = screen.plain(author or o.login_name())
    if file and new is not None:
        note = file.name[:MOST_TEXT_CHARS]
        if not force and not (before and before.checksum == new.checksum):
            _refuse_overwriting(topic, file, author, note)
        _say_live(topic, before, topic.publish(new, author, note, topic.number))
        if not settings.region and any(profile.restricts_calls for profile in new.profiles.values()):
            screen.say("No region is set, so a number with a + is at home only for a line in the same country code.")
        for name in sorted(new.receivers - settings.notify.keys()):
            screen.say(f"These settings have no [notify.{name}]. Unless the servers' do, that receiver is not told.")
    elif undo:
        _say_live(topic, before, topic.undo(author, topic.number))
    elif history:
        _list(topic)
    elif before is None and not version:
        screen.say(f"Group {settings.group} has no policy.", screen.out if sys.stdout.isatty() else screen.err)
    else:
        shown = before if version is None else topic.version(version)
        if line is None and account is None:
            _show(topic, shown)
        else:
            _show_profile(topic.policy(shown), "" if line is None else o.number(line, settings), account or "")


def _refuse_overwriting(topic: "PolicyTopic", file: Path, author: str, note: str) -> None:
    """A file that was saved from the live policy says so. Its own earlier edits are no change by others."""
    saved = _SHOWN_AT_PATTERN.search(file.read_text("utf-8-sig"))
    since = [one for one in topic.versions if saved and one.number > int(saved[1])]
    if others := [one for one in since if (one.author, one.note) != (author, note)]:
        raise UserError(
            f"{file} was saved before {_told(others[-1])}, which it would overwrite. "
            "Save the live policy and edit that, or add --force"
        )


def _told(version: "Version") -> str:
    from dialwatch.records.times import format_time

    note = f" ({version.note})" * bool(version.note)
    return f"version {version.number}, by {version.author} at {format_time(version.at_ms // 1000 * 1000)}{note}"


def _say_live(topic: "PolicyTopic", before: "Version | None", live: "Version") -> None:
    from dialwatch.storage.envelope import Damaged
    from dialwatch_core.attacks.totals import counted

    if live == before:
        return screen.say(f"That policy is live already, as {_told(live)}.")
    sizes = f"{counted(live.profiles, 'profile')}, {counted(live.accounts, 'account')}, {counted(live.lines, 'line')}"
    screen.say(f"Version {live.number} is live ({live.note}): {sizes}.")
    if before:
        try:
            old, new = topic.policy(before), topic.policy(live)
        except Damaged:
            return screen.say(f"It replaces {_told(before)}.")
        screen.say(f"It replaces {_told(before)}. Entries: {_changes(old, new)}.")
        if any(one.blocks and one != new.profiles.get(name) for name, one in old.profiles.items()):
            screen.say("Blocks that the old profiles made still hold. `dialwatch block` lists them, and lifts one.")


def _changes(old: "Policy", new: "Policy") -> str:
    was, now = (
        {(title, name): value for title, table in one.as_tables().items() for name, value in table.items()}
        for one in (old, new)
    )
    changed = sum(was[key] != now[key] for key in was.keys() & now.keys())
    return screen.tally({"added": len(now.keys() - was), "changed": changed, "removed": len(was.keys() - now)})


def _list(topic: "PolicyTopic") -> None:
    from dialwatch.records.times import format_time

    sizes = ("profiles", "accounts", "lines")
    rows = [
        (one.number, format_time(one.at_ms // 1000 * 1000), one.author, one.note, *(getattr(one, s) for s in sizes))
        for one in reversed(topic.versions)
    ]
    screen.table("Versions, the live one first", ("version", "at", "by", "what", *sizes), rows, numbers=sizes)


def _show(topic: "PolicyTopic", version: "Version | None") -> None:
    """Every name in a policy is printable, so it is written as it is."""
    from dialwatch.records.policies import policy_text

    told = f"# This is {screen.plain(_told(version))}.\n" if version else ""
    sys.stdout.write(f"{_SHOWN_AT.format(topic.number)}\n{told}\n{policy_text(topic.policy(version))}")


def _show_profile(policy: "Policy", line: str, account: str) -> None:
    from dialwatch.records.policies import policy_text
    from dialwatch_core.policy.policy import Policy

    if name := policy.name_for(line, account.strip().encode(errors="replace").decode()):
        sys.stdout.write(policy_text(Policy({name: policy.profiles[name]})))
    else:
        screen.say("It has no profile, so the settings' limits apply." + " Its account may have one." * (not account))
