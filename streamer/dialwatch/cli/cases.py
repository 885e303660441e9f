"""`dialwatch cases`, `calls` and `report`: what the review page shows, in a terminal."""

import json
import sys
from collections import Counter
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.cases.case import Case
    from dialwatch.cases.report import DecisionCounts
    from dialwatch.cases.table import CaseTable
    from dialwatch.kafka.cluster import Cluster

SHOWN = 30

AsCsv = Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")]
Since = Annotated[str | None, Option(metavar="TIME", help="From this date or time on.")]
Until = Annotated[str | None, Option(metavar="TIME", help="To the end of this date, or before this time.")]
Limit = Annotated[int | None, Option(min=0, help=f"How many to show (default {SHOWN}; all in JSON and CSV).")]


class View(StrEnum):
    open = "open"
    snoozed = "snoozed"
    held = "held"
    audit = "audit"
    expired = "expired"
    closed = "closed"
    all = "all"


def _cases_now(cluster: "Cluster") -> "CaseTable":
    from dialwatch.cases.commands import cases_now

    table, health = cases_now(cluster)
    for trouble in health.troubles:
        screen.say(trouble, screen.err, "bold red")
    return table


def _print_records(records: list[dict[str, Any]], columns: tuple[str, ...], as_csv: bool) -> None:
    from dialwatch.cases import export

    if as_csv:
        sys.stdout.write(export.as_csv(columns, records))
    else:
        sys.stdout.writelines(json.dumps(record) + "\n" for record in records)


def cases(
    state: Annotated[View, Option(case_sensitive=False, help="Which cases.")] = View.all,
    search: Annotated[str, Option(metavar="TEXT", help="A number, a country, an alert's id or words of a note.")] = "",
    limit: Limit = None,
    as_json: o.AsJson = False,
    as_csv: AsCsv = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Show the cases with their verdicts: those that wait first, the worst at the top, and then the decided ones."""
    cluster = o.cluster_of(locals())
    from dialwatch.cases import export
    from dialwatch.cases.queue import Filter, in_order, searched_for
    from dialwatch.records.times import now_ms, zone

    at_ms = now_ms()
    local = zone(cluster.settings.timezone or "UTC")
    chosen = Filter(state.value, words=searched_for(search, cluster.settings.region))
    found = in_order(_cases_now(cluster).all(), chosen, at_ms)
    if as_json or as_csv:
        records = [export.case_record(case, at_ms, local) for case in found[:limit]]
        return _print_records(records, export.CASE_COLUMNS, as_csv)
    shown = found[: SHOWN if limit is None else limit]
    counts = screen.tally(Counter(case.state(at_ms) for case in found))
    screen.say(f"Cases: {counts}" + f"; the first {len(shown)}" * (len(shown) < len(found)))
    for case in shown:
        _show_case(case, export.case_record(case, at_ms, local))


def _show_case(case: "Case", record: dict[str, Any]) -> None:
    from dialwatch.cases.wording import deed, stake_of, subject_of

    stands = (
        "came back" if case.came_back else "expired" if case.expired else record["state"]
    ) + f", with {case.owner}" * bool(case.owner)
    money = f"cost {record['cost']:,.2f}" if case.parts and not case.pattern else stake_of(case)
    alert = f"  alert {case.current.worst.id}" if case.current and record["alerts"] else ""
    head = f"{subject_of(case)}  {money}  {stands}  {record['at'] or 'no alert'}  case {case.id}{alert}"
    screen.say(head, style="bold")
    if record["summary"]:
        screen.say(f"    {record['summary']}")
    if case.lines and case.lines != (case.name,):
        screen.say_lines(record["lines"][:SHOWN], case.line_count)
    if record["decision"]:
        screen.say(f"    {record['decision']}, by {record['by']} at {record['decided']}")
    elif not record["summary"] and case.steps:  # nothing else says why there is a case
        screen.say(f"    {case.steps[-1].author} {deed(case.steps[-1], case)}")
    for note in record["notes"][-2:]:
        screen.say(f"    note by {note['author']}: {' '.join(note['text'].split())}")


def calls(
    subscriber: o.Subscriber,
    is_case: Annotated[bool, Option("--case", help="A case's own calls, by its id, in place of a line's.")] = False,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: o.AsJson = False,
    as_csv: AsCsv = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Show all the calls that are held of a line, newest first, with their costs and the intruder's marked."""
    cluster = o.cluster_for_numbers(locals())
    from functools import partial
    from itertools import islice

    import msgspec

    from dialwatch.cases import export
    from dialwatch.cases.commands import case_named
    from dialwatch.cases.periods import period_of
    from dialwatch.cases.topic import read_cases
    from dialwatch.kafka.requests import ask
    from dialwatch.records.times import zone
    from dialwatch_core.dossier import Dossier, Query

    if is_case and (since or until):
        raise UserError("--since and --until are for the calls of a line")
    period = period_of(since, until, zone(cluster.settings.timezone or "UTC"))
    dossiers: list[Dossier] = []

    def dossier_for(line: str, query: Query) -> Dossier | None:
        answers = ask(cluster, "dossier", subscriber=line, query=query).values()
        dossier = msgspec.convert(next(filter(None, answers), None), Dossier | None)
        dossiers[:] = filter(None, [dossier])
        return dossier

    most = SHOWN if limit is None and not (as_json or as_csv) else limit
    if is_case:
        case = case_named(read_cases(cluster), subscriber)
        if not case.has_totals:
            raise UserError("that case has no calls of its own: `dialwatch calls LINE` shows those of a line")
        records = list(islice(export.attack_calls(case, dossier_for), most))
        total, cost = case.total.calls, case.total.cost
        if len(records) < min(total, total if most is None else most):
            screen.say(f"Only {len(records):,} of its {total:,} calls are still held.", screen.err)
    else:
        line = o.number(subscriber, cluster.settings)
        query = Query(since_ms=period.start, until_ms=period.stop - 1 if until else None)
        found = export.all_calls(partial(dossier_for, line), query)
        records = [export.call_record(line, call) for call in islice(found, most)]
        up = [call for dossier in dossiers for call in dossier.in_progress if call.start_ms in period]
        total = sum(dossier.total for dossier in dossiers) + len(up)
        cost = sum(dossier.total_cost for dossier in dossiers) + sum(call.cost for call in up)
    if as_json or as_csv:
        return _print_records(records, export.ATTACK_COLUMNS if is_case else export.LINE_COLUMNS, as_csv)
    rows = [
        (
            call["start"],
            f"{call['duration']:g}",
            f"{'from ' * (call['direction'] == 'in')}{call['peer'] or ''}",
            call["destination"],
            f"{call['cost']:,.2f}",
            call["line"] if is_case else {"owner": "", "intruder": "intruder", "in_progress": "up"}[call["caller"]],
        )
        for call in records
    ]
    title = f"{total:,} calls of {'case ' * is_case}{subscriber}, which cost {cost:,.2f}"
    title += f"; {len(rows)} are shown, and all are in --csv" * (len(rows) < total)
    screen.table(title, ("start", "seconds", "peer", "destination", "cost", "line" * is_case), rows)


def report(
    since: Since = None,
    until: Until = None,
    hours: Annotated[float, Option(min=0, max=10_000, help="That a fraud would have gone on with no block.")] = 8,
    as_json: o.AsJson = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Sum up a period: the money lost, its cases, precision, and time to alert and to verdict."""
    cluster = o.cluster_of(locals())
    from dialwatch.cases.health import lasting
    from dialwatch.cases.periods import period_of
    from dialwatch.cases.report import report_of
    from dialwatch.cases.wording import CAUSES
    from dialwatch.records.times import now_ms, zone
    from dialwatch_core.attacks.totals import counted

    period = period_of(since, until, zone(cluster.settings.timezone or "UTC"), by_the_hour=True)
    found = report_of(_cases_now(cluster).all(), period.start, period.stop, now_ms(), hours)
    if as_json:
        figures = {name: value for name, value in vars(found).items() if isinstance(value, float | int | None)}
        by_cause = {cause: _as_record(tally) for cause, tally in found.by_cause.items()}
        others = {
            "audits": _as_record(found.audits),
            "unalerted": _as_record(found.unalerted),
            "by_cause": by_cause,
            "assumption": found.assumption,
        }
        return print(json.dumps({"lost": found.lost} | _as_record(found.alerts) | figures | others))

    def median(minutes: float | None) -> str:
        return "unknown" if minutes is None else lasting(60_000 * minutes)

    frauds = f"{counted(found.lost_calls, 'call')} of {counted(found.priced_frauds, 'confirmed fraud')}"
    screen.say(f"Lost: {found.lost:,.2f}, in {frauds}.", style="bold")
    screen.say(
        f"Of that, {found.lost_before_alerts:,.2f} before an alert named their line, "
        f"and {found.lost_after_alerts:,.2f} after."
    )
    if found.estimated_frauds:
        without = f"{counted(found.estimated_frauds, 'confirmed fraud')} with no totals"
        screen.say(f"Apart from that, an estimated {found.estimated_loss:,.2f} in {without}.")
    screen.say(f"Cost of the calls that are undecided: {found.undecided_cost:,.2f}.")
    tallies = {"All alerts": found.alerts, **{CAUSES.get(c, c): t for c, t in found.by_cause.items()}}
    rows = [
        (
            name,
            t.cases,
            t.fraud,
            t.normal,
            t.no_verdict,
            t.undecided,
            "" if t.precision is None else f"{t.precision:.0%}",
        )
        for name, t in (tallies | {"Audits, apart": found.audits, "With no alert, apart": found.unalerted}).items()
    ]
    screen.table("Cases", ("cause", "cases", "fraud", "normal", "no verdict", "undecided", "precision"), rows)
    screen.say(f"Median time from a confirmed fraud's first call to its alert: {median(found.minutes_to_alert)}.")
    screen.say(f"Median time from an alert to its verdict: {median(found.minutes_to_verdict)}.")
    screen.say(f"Decided cases that are open again: {found.came_back:,}.")
    screen.say(f"Saved by blocks, as an estimate: {found.saved:,.2f}. {found.assumption}")


def _as_record(tally: "DecisionCounts") -> dict[str, Any]:
    return {"cases": tally.cases, **vars(tally), "precision": tally.precision}
