"""`dialwatch backtest`."""

import tomllib
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.cli.inputs import Inputs
    from dialwatch.settings import Settings
    from dialwatch_core.model.model import Model

MOST_LISTED = 20


@o.reads_calls
def backtest(
    calls: o.CallsFile,
    labels: Annotated[Path | None, Option(help="Verdicts to measure against. With none, alerts are listed.")] = None,
    report: Annotated[Path | None, Option(help="The HTML page. JSON is written beside it.")] = None,
    against: Annotated[
        Path | None, Option(metavar="CONFIG", help="Show what differs from a run with these settings, or this policy.")
    ] = None,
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
    """Show what would have been raised and blocked on past calls and, with labels, what was lost and saved."""
    flags = dict(locals())
    settings = o.settings_of(flags)
    import msgspec

    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline.backtest import page
    from dialwatch.offline.backtest.difference import difference
    from dialwatch.offline.idle_entries import idle_entries, idle_text
    from dialwatch.records.outputs import replacing

    other = _other_settings(flags, against) if against else None
    beside = report.with_suffix(".json") if report else None
    files = [file for one in filter(None, (settings, other)) for file in (one.model, one.rates, one.policy)]
    refuse_overwriting([calls, labels, config, against, *files], [report, beside, dead_letters])
    for one in filter(None, (settings, other)):
        one.own_policy()  # a fault in either is told before the first run
    with ExitStack() as stack:
        given = stack.enter_context(reading(settings, calls, labels, until, dead_letters))
        figures, last_model = _run(settings, given, live, bool(until))
        figures["idle_entries"] = idle_entries(settings.own_policy(), given.calls.batches())
        figures["against"] = None
        if other and against:
            if other.dialect != settings.dialect:
                given = stack.enter_context(reading(other, calls, labels, until))
            theirs, _ = _run(other, given, live, bool(until), with_the_rule=False)
            figures["against"] = difference(figures, theirs, screen.plain(against.name))
    if report and beside:
        with replacing(report) as html, replacing(beside) as json:
            html.write(page.render(figures, last_model, screen.plain(given.name)).encode())
            json.write(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
    _show(figures)
    if figures["idle_entries"]:
        screen.say(idle_text(figures["idle_entries"]))
    screen.say(f"Wrote {report} and {beside}." if report else "For the whole report, add --report report.html.")


def _other_settings(flags: dict[str, Any], path: Path) -> "Settings":
    """A policy file takes the place of the policy. A file of settings takes that of --config and --policy.

    The other flags say how to read and play the calls, so they hold too, unless that file sets the same.
    """
    from dialwatch.records.policies import TABLES

    try:
        named = tomllib.loads(path.read_text("utf-8-sig")).keys()
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    if not named.isdisjoint(TABLES) or (not named and flags["policy"]):  # an empty policy is one too
        return o.settings_of(flags | {"policy": path})
    try:
        return o.settings_of(flags | dict.fromkeys([*(named - {"reading_flags"}), "policy"]) | {"config": path})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _run(
    settings: "Settings", given: "Inputs", live: bool, is_cut_short: bool, with_the_rule: bool = True
) -> tuple[dict[str, Any], "Model"]:
    """The figures, and the model at the end."""
    from dialwatch.offline.backtest import results
    from dialwatch.offline.backtest.blocking import blocking_figures
    from dialwatch.offline.backtest.enforcement import Enforcement
    from dialwatch.offline.backtest.trial import Trial
    from dialwatch.offline.live import with_answers
    from dialwatch.offline.replay import Replay, known_at
    from dialwatch.warmup import compile_side_by_side

    tariff, policy = settings.tariff(), settings.own_policy()
    compile_side_by_side()
    verdicts = [label for label in given.labels if not is_cut_short or known_at(label, given.until) <= given.until]
    frozen = settings.frozen or bool(settings.model and not given.labels)

    def new_replay() -> Replay:
        return Replay(settings.first_model(), settings.criteria, settings.training, frozen, tariff, policy)

    trial = Trial(new_replay(), given.batches(live), verdicts, given.until)
    as_played = partial(with_answers, longest_ms=given.longest_ms) if live else iter
    enforced = Enforcement(settings, trial, given.calls.batches, new_replay, as_played)
    figures = results.summarise(trial, with_the_rule)
    return figures | {"blocks": blocking_figures(trial, enforced, settings.actions)}, trial.replay.model


def _show(figures: dict[str, Any]) -> None:
    from dialwatch.offline.backtest import tables

    screen.table("Backtest", ("measure", "value", "meaning"), tables.headlines(figures))
    if figures["money"]:
        screen.table("Money lost before the alert", tables.KIND_HEADS, tables.kind_rows(figures["money"]))
    if figures["raised"] and not figures["labels"]["given"]:
        rows = tables.raised_rows(figures, MOST_LISTED)
        screen.table(f"The {len(rows)} with most at risk", tables.RAISED_HEADS, rows)
    listings = tables.block_listings(figures, MOST_LISTED)
    if figures["against"]:
        listings += tables.difference_listings(figures["against"], MOST_LISTED)
    for listing in listings:
        screen.table(*listing)
