"""`dialwatch inspect`."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from importlib.resources import files as package_files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.offline.census import Census
    from dialwatch.offline.trunks import OutgoingCalls, TrunkFigures
    from dialwatch.records.dialect import Dialect
    from dialwatch.records.files import Report
    from dialwatch.settings import Settings
    from dialwatch_core.breakdown import Measures
    from dialwatch_core.calls import Calls

MOST_NAMED = 6


@o.reads_calls
def inspect(
    calls: o.CallsFile,
    show: Annotated[str | None, Option(metavar="NAME", help="The line or account to show by destination.")] = None,
    rates: o.Rates = None,
    config: o.Config = None,
    **reading_flags: str | None,
) -> None:
    """Show how a file is read, and suggest the settings that it needs."""
    settings = o.settings_of(locals())
    given = settings.dialect
    from dialwatch.cli.inputs import Rejects, say_what_was_found
    from dialwatch.offline.census import Census
    from dialwatch.offline.trunks import OutgoingCalls
    from dialwatch.records import files
    from dialwatch.records.identity import without_repeats
    from dialwatch.records.times import format_time

    dialect = _with_guesses(calls, given)
    rejects = Rejects(files.name_of(calls), dialect)
    if files.file_kind(calls, dialect) == "labels":
        labels = files.read_labels(calls, dialect, rejects)
        verdicts = Counter("fraud" if label.fraud else "normal" for label in labels)
        screen.say(f"{rejects.name}: labels, {screen.tally(verdicts)}.")
        return rejects.report(screen.out)

    report = files.Report()
    with (
        closing(OutgoingCalls(settings.tariff())) as outgoing,
        files.read_calls(calls, dialect, rejects, report=report, on_batch=outgoing.note) as file,
    ):
        ends, starts, answers = _count_events(file.batches())
        finished = filter(len, (batch.finished() for batch in file.batches()))
        census = Census.of(without_repeats(finished if ends else file.batches()), dialect.region)
        whose, trunk = _trunk(outgoing, census, settings, show)
    parts = f" in {len(report.parts):,} files or sheets" if len(report.parts) > 1 else ""
    screen.say(f"Format: {report.format or 'plain records'}{parts}")
    period = f"from {format_time(census.first_start_ms)} to {format_time(census.last_end_ms)}"
    if ends:
        talk = f"{census.talk_ms / 60_000:,.0f} minutes of talk"
        screen.say(f"Calls: {census.calls:,}, of which {census.answered:,} answered with {talk}, {period}")
        if ends > census.calls:
            screen.say(f"Repeats, which are left out: {ends - census.calls:,}")
    else:
        screen.say(f"Calls: none that has ended, so send the call records too. The rest counts events, {period}")
    if starts or answers:
        screen.say(f"Events: start ({starts:,}), answer ({answers:,})")
    _show_first_calls(census)
    screen.say(f"Lines: {len(census.lines):,}; most calls: {_commonest(census.lines)}")
    screen.say(f"Accounts: {len(census.accounts):,}" + (f"; {_commonest(census.accounts)}" if census.accounts else ""))
    screen.say(f"Directions: {_commonest(census.directions)}")
    screen.say(f"Countries: {_commonest(census.countries)}")
    screen.say(f"Kinds of number: {_commonest(census.kinds, most=None)}")
    if census.with_caller_id or census.with_source:
        screen.say(f"Calls with a caller id: {census.with_caller_id:,}; with a source address: {census.with_source:,}")
    if census.sip_codes:
        screen.say(f"SIP codes: {_commonest(census.sip_codes)}")
    if trunk:
        _show_trunk(whose, trunk, settings.timezone or "UTC")
    screen.say(f"Rejects: {_commonest(rejects.counts, most=None)}")
    rejects.report(screen.out)
    say_what_was_found(rejects.name, report, dialect, screen.out)
    _suggest(given, dialect, report, census)


def _with_guesses(calls: list[Path], given: Dialect) -> Dialect:
    """Enough to read the file: its format or its names, how it writes numbers, and UTC for want of a zone."""
    from dialwatch.records import notes
    from dialwatch.records.files.reader import first_part
    from dialwatch.records.sources import choose_source, fitting_format, guess_map
    from dialwatch.records.survey import Misread, Survey

    dialect = replace(given, timezone=given.timezone or "UTC")
    head = first_part(calls, dialect).head
    if not (given.format or given.fields):
        if fitting := fitting_format(head.records, dialect):
            dialect = replace(dialect, format=fitting)
        else:
            with suppress(UserError):  # the reader will say it, with the name of the file
                guessed = replace(dialect, fields=guess_map(head.records, dialect))
                choose_source(head.records, "calls", guessed)
                dialect = guessed
    with suppress(UserError):
        source = choose_source(head.records, "calls", dialect)
        try:
            seem_international = notes.BARE_NUMBERS in Survey(head.after(source.skipped_lines), source).doubts()
        except Misread as error:
            seem_international = error.note == notes.MISPLACED
        if seem_international and not given.bare_numbers:
            return replace(dialect, bare_numbers="international")
    return dialect


def _count_events(batches: Iterable[Calls]) -> tuple[int, int, int]:
    """Ends, starts and answers."""
    import numpy as np

    from dialwatch_core.calls import ANSWER, END, EVENTS, START

    counts = np.zeros(len(EVENTS), np.int64)
    for batch in batches:
        counts += np.bincount(batch.rows["event"], minlength=len(EVENTS))
    return int(counts[END]), int(counts[START]), int(counts[ANSWER])


def _show_first_calls(census: Census) -> None:
    from dialwatch.records.times import format_time
    from dialwatch_core.calls import DIRECTIONS, peer_text

    calls = census.first_calls
    columns = {
        "subscriber": calls.subscribers(),
        "start": [format_time(ms) for ms in calls.rows["start_ms"].tolist()],
        "seconds": [f"{ms / 1000:g}" for ms in calls.rows["duration_ms"].tolist()],
        "way": [DIRECTIONS[direction] or "" for direction in calls.rows["direction"].tolist()],
        "peer": [peer_text(peer) or "" for peer in calls.rows["peer"].tolist()],
        "account": calls.accounts(),
        "cost": [f"{cost:g}" if cost >= 0 else "" for cost in calls.rows["cost"].tolist()],
    }
    filled = {head: cells for head, cells in columns.items() if any(cells)}
    screen.say("")
    screen.table("The first calls", list(filled), zip(*filled.values(), strict=True))


def _trunk(
    outgoing: OutgoingCalls, census: Census, settings: Settings, name: str | None
) -> tuple[str, TrunkFigures | None]:
    """The one that is named, or else the busiest line or account if it is busy enough.

    A file of foreign calls in which none has most of them may be one trunk, with each caller as a line.
    """
    from dialwatch.records.times import zone

    kind: Literal["line", "account"] | None
    if name is not None:
        kind, shown = ("account", name) if name in census.accounts else ("line", o.number(name, settings))
    else:
        [(line, calls)] = census.lines.most_common(1)
        account, of_account = next(iter(census.accounts.most_common(1)), ("", 0))
        kind, shown = ("account", account) if of_account > calls else ("line", line)
        if 2 * max(calls, of_account) < census.calls and census.kinds["foreign"] > 0.8 * census.calls:
            kind = None
    trunk = outgoing.figures(kind, shown, zone(settings.timezone or "UTC"))
    if name is not None and trunk is None:
        raise UserError(f"--show: no line or account {name} has made a call")
    is_shown = trunk and (name is not None or trunk.breakdown.is_of_a_trunk)
    return f"{kind} {shown}" if kind else "all lines", trunk if is_shown else None


def _show_trunk(whose: str, trunk: TrunkFigures, timezone: str) -> None:
    from dialwatch_core.breakdown import SHORT_MS, share

    breakdown = trunk.breakdown
    has_ids = breakdown.routes[0].total.with_id > 0

    def cells(of: Measures) -> dict[str, str]:
        return {
            "attempts": f"{of.attempts:,}",
            "ASR": share(of.answered, of.attempts),
            "ACD": f"{of.mean_seconds:,.0f} s" if of.answered else "",
            "short": share(of.short, of.answered),
            **({"once": share(of.single_use, of.attempts)} if has_ids else {}),
            **({"invalid": share(of.invalid, of.attempts)} if has_ids and trunk.knows_invalid else {}),
            **({"cost": f"{of.cost:,.2f}"} if trunk.knows_cost else {}),
        }

    rows = []
    for route in breakdown.routes:
        rows.append([route.name, *cells(route.total).values()])
        days = zip(breakdown.days, route.days, strict=True)
        rows += [[f"  {day}", *cells(measures).values()] for day, measures in days if measures.attempts]
    heads = list(cells(breakdown.routes[0].total))
    screen.say("")
    screen.table(f"Outgoing calls of {whose}, on its last days ({timezone})", ["", *heads], rows, numbers=heads)
    screen.say(f"ASR: the share answered. ACD: their mean length. Short: those of {SHORT_MS // 1000} s or less.")
    if has_ids:
        invalid = "Invalid: it is no valid number." if trunk.knows_invalid else "For invalid ids, give --region."
        screen.say(f"Once: the attempt's caller id came only once in these days. {invalid}")
    if not trunk.knows_cost:
        screen.say("For costs, give --rates.")
    screen.say("")


def _commonest(counts: Counter[str], most: int | None = MOST_NAMED) -> str:
    named = [f"{name} ({count:,})" for name, count in counts.most_common(most)]
    return ", ".join(named + ["..."] * (len(counts) > len(named))) or "none"


def _suggest(given: Dialect, used: Dialect, report: Report, census: Census) -> None:
    lines = []
    if report.has_local_times and not given.call_timezone:
        lines.append('# timezone = "Europe/London"  # needed: the times have no zone, and are shown as if in UTC')
    elif not given.timezone:
        lines.append('# timezone = "Europe/London"  # your own, so that "night" is your night')
    if not given.region:
        region = census.likeliest_region() or _region_of_zone(given.timezone or "")
        lines.append(f'region = "{region}"' if region else '# region = "GB"  # where these numbers are dialled')
    if used.bare_numbers != given.bare_numbers:
        lines.append('bare_numbers = "international"  # needed: the numbers begin with a country code, and have no +')
    if report.advice and (trunks := report.advice.likely_trunks()):
        lines.append(f"trunks = {json.dumps([*given.trunks, *trunks])}  # a guess: check that these face outside")

    flags = []
    if report.format and not given.format:
        flags += ["--format", report.format]
    elif used.fields and not given.fields:
        flags += ["--map", ",".join(f"{ours}={theirs}" for ours, theirs in used.fields.items())]

    if used.bare_numbers != given.bare_numbers:
        flags += ["--bare-numbers", "international"]

    screen.say("")
    screen.say("Suggested settings:" if lines else "Suggested settings: none.")
    for line in lines:
        screen.say(f"  {line}")
    if flags:
        screen.say(f"This file was read by a guess. Give other commands: {shlex.join(flags)}")


def _region_of_zone(timezone: str) -> str | None:
    lines = package_files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8").splitlines()
    return next((cells[0] for line in lines if (cells := line.split("\t"))[2:3] == [timezone]), None)
