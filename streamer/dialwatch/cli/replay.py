"""`dialwatch replay`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen

TOP = 10


@o.reads_calls
def replay(
    calls: o.CallsFile,
    labels: Annotated[Path | None, Option(help="Verdicts, each learned when it became known.")] = None,
    model: o.ModelFile = None,
    save_model: Annotated[Path | None, Option(help="Write the final model here.")] = None,
    scores: Annotated[Path | None, Option(help="Write each subscriber's final score here.")] = None,
    alerts: Annotated[Path | None, Option(help="Write the alerts here.")] = None,
    range_alerts: Annotated[Path | None, Option(help="Write the alerts on ranges of numbers here.")] = None,
    cases: Annotated[Path | None, Option(help="Write the cases here, as they stand at the end.")] = None,
    dead_letters: o.DeadLetters = None,
    window: o.Window = None,
    until: o.Until = None,
    channels: o.Channels = None,
    label_map: o.LabelMap = None,
    rates: o.Rates = None,
    policy: o.PolicyFile = None,
    budget: o.Budget = None,
    live: o.Live = False,
    seed: o.Seed = None,
    config: o.Config = None,
    **reading_flags: str | None,
) -> None:
    """Run the daemon's engine over a file, and rank the subscribers."""
    settings = o.settings_of(locals())
    import msgspec

    from dialwatch.cases.export import case_record
    from dialwatch.cases.queue import Filter, counts_of, in_order
    from dialwatch.cases.wording import subject_of, summary_of
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline.cases import ReplayedCases
    from dialwatch.offline.idle_entries import idle_entries, idle_text
    from dialwatch.offline.replay import Replay
    from dialwatch.records import outputs
    from dialwatch.records.times import format_time, zone
    from dialwatch.warmup import compile_side_by_side

    records = [scores, alerts, range_alerts, cases]
    refuse_overwriting([calls, labels, config, settings.rates, settings.policy], [save_model, *records, dead_letters])
    refuse_overwriting([settings.model], [*records, dead_letters])
    local = zone(settings.timezone or "UTC")
    tariff, own_policy = settings.tariff(), settings.own_policy()
    with reading(settings, calls, labels, until, dead_letters) as given, ExitStack() as stack:
        compile_side_by_side()
        frozen = settings.frozen or bool(settings.model and not labels)
        run = Replay(given.model, settings.criteria, settings.training, frozen, tariff, own_policy)
        if alerts:
            alert_file = stack.enter_context(outputs.replacing(alerts))
            run.on_alert = lambda alert: alert_file.write(outputs.encode(alert) + b"\n")
        if range_alerts:
            range_file = stack.enter_context(outputs.replacing(range_alerts))
            run.on_range_alert = lambda alert: range_file.write(outputs.encode(alert) + b"\n")
        score_file = stack.enter_context(outputs.replacing(scores)) if scores else None
        case_file = stack.enter_context(outputs.replacing(cases)) if cases else None
        replayed = ReplayedCases(run)
        run.run(given.batches(live), given.until, run.verdicts(given.labels, given.until))
        run.refresh_now()
        idle = idle_entries(own_policy, given.calls.batches())
        replayed.judge(given.labels, given.until)
        found = in_order(replayed.table().all(), Filter("all"), given.until)
        if case_file:
            case_file.writelines(msgspec.json.encode(case_record(case, given.until, local)) + b"\n" for case in found)
        ranking = run.ranking()
        top = list(run.scores(ranking[:TOP]))
        if score_file:
            score_file.writelines(outputs.encode(record) + b"\n" for record in run.scores(ranking))
        if save_model:
            from dialwatch.storage import envelope

            envelope.save_model(run.model, save_model)

    piped = any(outputs.is_stream(path) for path in records if path)
    to = screen.err if piped else screen.out
    screen.say(f"Calls: {screen.tally(run.calls)}, up to {format_time(given.until)}.", to)
    if idle:
        screen.say(idle_text(idle), to)
    if labels:
        outcomes = run.learner.progress.outcomes
        later = {"known_only_later": len(given.labels) - sum(outcomes.values())}
        screen.say(f"Labels: {screen.tally(outcomes | later)}.", to)
    if refused := len(run.learner.refusals):
        screen.say(f"Codebooks that would have flagged far more lines, and were narrowed: {refused}.", to)
    screen.say(f"Alerts: {screen.tally(run.alerts)}.", to)
    if run.range_alerts:
        screen.say(f"Range alerts: {screen.tally(run.range_alerts)}.", to)
    screen.say(f"Cases: {screen.tally(counts_of(found, given.until))}.", to)
    attacks = [case for case in found if case.current and case.rank[1] and case.waits_as != "held"]
    rows = [
        (subject_of(case), format_time(case.current.first.opening.at_ms), summary_of(case, given.until, local))
        for case in sorted(attacks, key=lambda case: case.rank, reverse=True)[:TOP]
        if case.current
    ]
    if rows:
        title = f"The worst {len(rows)} of {len(attacks):,} attacks"
        screen.table(title, ("case", "first alert", "what happened"), rows, to)
    ranked = []
    for record in top:
        reasons = (run.engine.explain(record["subscriber"]) or {})["reasons"]
        ranked.append((record["subscriber"], f"{record['score']:.3f}", [reason["text"] for reason in reasons[:2]]))
    title = f"The top {len(top)} of {len(ranking):,} subscribers with calls in the window, by {run.model.basis}"
    screen.table(title, ("subscriber", "score", "what stands out"), ranked, to)
