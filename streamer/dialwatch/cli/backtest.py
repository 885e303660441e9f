"""`dialwatch backtest`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen

MOST_LISTED = 20


@o.reads_calls
def backtest(
    calls: o.CallsFile,
    labels: Annotated[Path | None, Option(help="Verdicts to measure against. With none, alerts are listed.")] = None,
    report: Annotated[Path | None, Option(help="The HTML page. JSON is written beside it.")] = None,
    model: o.ModelFile = None,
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
    """Show what would have been raised on past calls and, with labels, how much money was lost before it."""
    settings = o.settings_of(locals())
    import msgspec

    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline.backtest import page, results, trial
    from dialwatch.offline.replay import Replay, known_at
    from dialwatch.records.outputs import replacing
    from dialwatch.warmup import compile_side_by_side

    beside = report.with_suffix(".json") if report else None
    refuse_overwriting(
        [calls, labels, settings.model, settings.rates, settings.policy, config], [report, beside, dead_letters]
    )
    tariff, own_policy = settings.tariff(), settings.own_policy()
    with reading(settings, calls, labels, until, dead_letters) as given:
        compile_side_by_side()
        verdicts = [v for v in given.labels if until is None or known_at(v, given.until) <= given.until]
        frozen = settings.frozen or bool(settings.model and not labels)
        run = Replay(given.model, settings.criteria, settings.training, frozen, tariff, own_policy)
        figures = results.summarise(trial.Trial(run, given.batches(live), verdicts, given.until))
    if report and beside:
        with replacing(report) as html, replacing(beside) as json:
            html.write(page.render(figures, run.model, screen.plain(given.name)).encode())
            json.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
    _show(figures)
    screen.say(f"Wrote {report} and {beside}." if report else "For the whole report, add --report report.html.")


def _show(figures: dict[str, Any]) -> None:
    from dialwatch.offline.backtest import tables

    screen.table("Backtest", ("measure", "value", "meaning"), tables.headlines(figures))
    if figures["money"]:
        screen.table("Money lost before the alert", tables.KIND_HEADS, tables.kind_rows(figures["money"]))
    if figures["raised"] and not figures["labels"]["given"]:
        rows = tables.raised_rows(figures, MOST_LISTED)
        screen.table(f"The {len(rows)} with most at risk", tables.RAISED_HEADS, rows)
