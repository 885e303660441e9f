"""Commands that work on files."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

Labels = Annotated[Path, Option(help="Verdicts: subscriber, label, and optionally at and known.")]
DeadLetters = Annotated[Path | None, Option(help="Write rejected rows here, each with its reason.")]
TOP = 10


def replay(
    calls: o.CallsFile,
    labels: Annotated[Path | None, Option(help="Verdicts, each learned when it became known.")] = None,
    model: o.ModelFile = None,
    save_model: Annotated[Path | None, Option(help="Write the final model here.")] = None,
    scores: Annotated[Path | None, Option(help="Write each subscriber's final score here.")] = None,
    alerts: Annotated[Path | None, Option(help="Write the alerts here.")] = None,
    dead_letters: DeadLetters = None,
    window: o.Window = None,
    until: o.Until = None,
    channels: o.Channels = None,
    map: o.Map = None,
    label_map: o.LabelMap = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    budget: o.Budget = None,
    seed: o.Seed = None,
    config: o.Config = None,
) -> None:
    """Run the daemon's engine over a file, and rank the subscribers."""
    settings = o.settings_of(locals())
    from dialwatch import outputs, stored
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.records.times import format_time
    from dialwatch.replay import Replay

    refuse_overwriting([calls, labels, config], [save_model, scores, alerts, dead_letters])
    refuse_overwriting([settings.model], [scores, alerts, dead_letters])
    with reading(settings, calls, labels, until, dead_letters) as given, ExitStack() as stack:
        frozen = settings.frozen or bool(settings.model and not labels)
        run = Replay(given.model, settings.policy, settings.training, frozen)
        if alerts:
            alert_file = stack.enter_context(outputs.replacing(alerts))
            run.on_alert = lambda alert: alert_file.write(outputs.encode(alert) + b"\n")
        score_file = stack.enter_context(outputs.replacing(scores)) if scores else None
        run.run(given.batches(), given.until, run.verdicts(given.labels, given.until))
        run.refresh_now()
        ranking = run.ranking()
        top = list(run.scores(ranking[:TOP]))
        if score_file:
            score_file.writelines(outputs.encode(record) + b"\n" for record in run.scores(ranking))
        if save_model:
            stored.save_model(run.model, save_model)

    piped = any(outputs.is_stream(path) for path in (scores, alerts) if path)
    to = screen.err if piped else screen.out
    screen.say(f"Calls: {screen.tally(run.calls)}, up to {format_time(given.until)}.", to)
    if labels:
        outcomes = run.learner.progress.outcomes
        later = {"known_only_later": len(given.labels) - sum(outcomes.values())}
        screen.say(f"Labels: {screen.tally(outcomes | later)}.", to)
    screen.say(f"Alerts: {screen.tally(run.engine.desk.tally)}.", to)
    rows = []
    for record in top:
        reasons = (run.engine.explain(record["subscriber"]) or {})["reasons"]
        rows.append((record["subscriber"], f"{record['score']:.3f}", [reason["text"] for reason in reasons[:2]]))
    title = f"The top {len(top)} of {len(ranking):,} subscribers with calls in the window, by {run.model.basis}"
    screen.table(title, ("subscriber", "score", "what stands out"), rows, to)


def train(
    calls: o.CallsFile,
    labels: Labels,
    save_model: Annotated[Path, Option(help="Write the model here.")],
    dead_letters: DeadLetters = None,
    window: o.Window = None,
    until: o.Until = None,
    channels: o.Channels = None,
    map: o.Map = None,
    label_map: o.LabelMap = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    rule: Annotated[str | None, Option(help="`margin` (the default), or `paper` for its equation 8.")] = None,
    prototypes: Annotated[int | None, Option(help="In each class, at most.")] = None,
    seed: o.Seed = None,
    config: o.Config = None,
) -> None:
    """Train a model in many passes over labelled subscribers."""
    settings = o.settings_of(locals())
    import numpy as np

    from dialwatch import stored, training
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch_core.examples import auc

    refuse_overwriting([calls, labels, config], [save_model, dead_letters])
    with reading(settings, calls, labels, until, dead_letters) as given:
        gathered = training.gather(given.model.shape, given.batches(), given.labels, given.until, settings.seed)
        with screen.progress() as progress:
            progress.add_task("Training", total=None)
            model, examples, scores = training.fit(gathered, settings.training)
    stored.save_model(model, save_model)
    fraud, tested = np.array([example.fraud for example in examples]), np.isfinite(scores)
    counts = {"fraud": int(fraud.sum()), "normal": int((~fraud).sum()), "with_no_calls": gathered.examples.count(None)}
    screen.say(f"Labels: {screen.tally(counts)}.")
    if len(set(fraud[tested])) == 2:
        screen.say(f"Cross-validated AUC, in three folds by subscriber: {auc(scores[tested], fraud[tested]):.3f}.")
    screen.say(f"Wrote {save_model}, with {len(model.codebook or ())} prototypes.")


def backtest(
    calls: o.CallsFile,
    labels: Labels,
    report: Annotated[Path, Option(help="The HTML page. JSON is written beside it.")],
    model: o.ModelFile = None,
    dead_letters: DeadLetters = None,
    window: o.Window = None,
    until: o.Until = None,
    channels: o.Channels = None,
    map: o.Map = None,
    label_map: o.LabelMap = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    budget: o.Budget = None,
    seed: o.Seed = None,
    config: o.Config = None,
) -> None:
    """Test, then train: score each label's moment with what was known by then, and write a report."""
    settings = o.settings_of(locals())
    import msgspec

    from dialwatch.backtest import page, results, trial
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.outputs import replacing
    from dialwatch.replay import Replay, known_at

    beside = report.with_suffix(".json")
    refuse_overwriting([calls, labels, settings.model, config], [report, beside, dead_letters])
    with reading(settings, calls, labels, until, dead_letters) as given:
        verdicts = [v for v in given.labels if until is None or known_at(v, given.until) <= given.until]
        run = Replay(given.model, settings.policy, settings.training, settings.frozen)
        figures = results.summarise(trial.Trial(run, given.batches(), verdicts, given.until))
    with replacing(report) as html, replacing(beside) as json:
        html.write(page.render(figures, run.model, screen.plain(calls.name)).encode())
        json.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
    screen.table("Backtest", ("measure", "value", "meaning"), page.headlines(figures))
    screen.say(f"Wrote {report} and {beside}.")


def simulate(
    calls: Annotated[Path | None, Option(help="Write calls here: .csv or .jsonl, and .gz if you like.")] = None,
    labels: Annotated[Path | None, Option(help="Write labels here.")] = None,
    send: Annotated[bool, Option("--kafka", help="Send both to their topics, ending at the present.")] = False,
    subscribers: int = 2000,
    days: float = 28,
    fraud_share: Annotated[float, Option(help="Of the subscribers.")] = 0.04,
    wrong_labels: Annotated[float, Option(help="The share of labels to flip.")] = 0.0,
    speed: Annotated[float, Option(min=0, help="With --kafka: simulated seconds a second; 0 is flat out.")] = 0,
    seed: o.Seed = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Make simulated traffic, with frauds, honest look-alikes and late labels."""
    settings = o.settings_of(locals())
    from dialwatch import simulator
    from dialwatch.cli.inputs import refuse_overwriting
    from dialwatch.cluster import Cluster
    from dialwatch.sending import Sender
    from dialwatch.simulator.simulation import MONDAY

    if not (calls or labels or send):
        raise UserError("say where the traffic goes: --calls FILE and --labels FILE, or --kafka")
    refuse_overwriting([config], [calls, labels])
    sender = Sender(Cluster(settings)) if send else None
    start = int(time.time() - min(days, 3650) * 86400) * 1000 if send and days > 0 else MONDAY
    with screen.progress() as progress:
        task = progress.add_task("Simulating", total=None)
        traffic = simulator.simulate(
            subscribers, days, seed=settings.seed, start=start, fraud_share=fraud_share, wrong_labels=wrong_labels
        )
        if calls:
            simulator.write_calls(traffic, calls)
        if labels:
            simulator.write_labels(traffic, labels)
        if sender:
            for sent in sender.play(traffic, speed):
                progress.update(task, description="Sending", total=len(traffic), completed=sent)
    screen.say(
        f"Simulated {len(traffic):,} calls of {subscribers:,} subscribers over {days:g} days, "
        f"with {len(traffic.episodes):,} frauds and {len(traffic.labels):,} labels."
    )
