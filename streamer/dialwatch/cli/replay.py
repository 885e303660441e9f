"""`dialwatch replay`."""

from collections.abc import Mapping
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen

TOP = 10


def replay(
    calls: o.CallsFile,
    labels: Annotated[Path | None, Option(help="Verdicts, each learned when it became known.")] = None,
    model: o.ModelFile = None,
    save_model: Annotated[Path | None, Option(help="Write the final model here.")] = None,
    scores: Annotated[Path | None, Option(help="Write each subscriber's final score here.")] = None,
    alerts: Annotated[Path | None, Option(help="Write the alerts here.")] = None,
    range_alerts: Annotated[Path | None, Option(help="Write the alerts on ranges of numbers here.")] = None,
    dead_letters: o.DeadLetters = None,
    window: o.Window = None,
    until: o.Until = None,
    channels: o.Channels = None,
    map: o.Map = None,
    label_map: o.LabelMap = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    trunks: o.Trunks = None,
    log_timezone: o.LogTimezone = None,
    duration_unit: o.DurationUnit = None,
    codes: o.Codes = None,
    region: o.Region = None,
    rates: o.Rates = None,
    budget: o.Budget = None,
    live: o.Live = False,
    seed: o.Seed = None,
    config: o.Config = None,
) -> None:
    """Run the daemon's engine over a file, and rank the subscribers."""
    settings = o.settings_of(locals())
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline.replay import Replay
    from dialwatch.records import outputs
    from dialwatch.records.times import format_time
    from dialwatch.storage import envelope
    from dialwatch.warmup import compile_side_by_side

    refuse_overwriting(
        [calls, labels, config, settings.rates], [save_model, scores, alerts, range_alerts, dead_letters]
    )
    refuse_overwriting([settings.model], [scores, alerts, range_alerts, dead_letters])
    tariff = settings.tariff()
    worst: list[Mapping[str, Any]] = []
    with reading(settings, calls, labels, until, dead_letters) as given, ExitStack() as stack:
        compile_side_by_side()
        frozen = settings.frozen or bool(settings.model and not labels)
        run = Replay(given.model, settings.policy, settings.training, frozen, tariff)
        alert_file = stack.enter_context(outputs.replacing(alerts)) if alerts else None

        def on_alert(alert: Mapping[str, Any]) -> None:
            if alert_file:
                alert_file.write(outputs.encode(alert) + b"\n")
            _keep_if_among_the_worst(worst, alert)

        run.on_alert = on_alert
        if range_alerts:
            range_file = stack.enter_context(outputs.replacing(range_alerts))
            run.on_range_alert = lambda alert: range_file.write(outputs.encode(alert) + b"\n")
        score_file = stack.enter_context(outputs.replacing(scores)) if scores else None
        run.run(given.batches(live), given.until, run.verdicts(given.labels, given.until))
        run.refresh_now()
        ranking = run.ranking()
        top = list(run.scores(ranking[:TOP]))
        if score_file:
            score_file.writelines(outputs.encode(record) + b"\n" for record in run.scores(ranking))
        if save_model:
            envelope.save_model(run.model, save_model)

    piped = any(outputs.is_stream(path) for path in (scores, alerts, range_alerts) if path)
    to = screen.err if piped else screen.out
    screen.say(f"Calls: {screen.tally(run.calls)}, up to {format_time(given.until)}.", to)
    if labels:
        outcomes = run.learner.progress.outcomes
        later = {"known_only_later": len(given.labels) - sum(outcomes.values())}
        screen.say(f"Labels: {screen.tally(outcomes | later)}.", to)
    if refused := len(run.learner.refusals):
        screen.say(f"Codebooks that would have flagged far more lines, and were narrowed: {refused}.", to)
    screen.say(f"Alerts: {screen.tally(run.alerts)}.", to)
    if run.range_alerts:
        screen.say(f"Range alerts: {screen.tally(run.range_alerts)}.", to)
    if worst:
        rows = [(alert["subscriber"], format_time(alert["at"]), alert["summary"]) for alert in worst]
        screen.table("The alerts with most money at risk", ("subscriber", "at", "what happened"), rows, to)
    ranked = []
    for record in top:
        reasons = (run.engine.explain(record["subscriber"]) or {})["reasons"]
        ranked.append((record["subscriber"], f"{record['score']:.3f}", [reason["text"] for reason in reasons[:2]]))
    title = f"The top {len(top)} of {len(ranking):,} subscribers with calls in the window, by {run.model.basis}"
    screen.table(title, ("subscriber", "score", "what stands out"), ranked, to)


def _keep_if_among_the_worst(worst: list[Mapping[str, Any]], alert: Mapping[str, Any]) -> None:
    """`worst` holds the TOP lines by money at risk, each with its worst alert."""
    if alert["state"] != "open" or alert["cause"] not in ("intruder", "ceiling", "account"):
        return
    by_line = {other["subscriber"]: other for other in sorted([*worst, alert], key=itemgetter("at_risk"))}
    worst[:] = sorted(by_line.values(), key=itemgetter("at_risk"), reverse=True)[:TOP]
