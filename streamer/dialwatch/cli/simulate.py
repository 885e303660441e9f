"""`dialwatch simulate`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

FRAUD_SHARE = 0.04
SUBSCRIBERS = 2000
CALLS_A_DAY = 20_000


def simulate(
    calls: Annotated[Path | None, Option(help="Write calls here: .csv or .jsonl, and .gz if you like.")] = None,
    labels: Annotated[Path | None, Option(help="Write labels here.")] = None,
    send: Annotated[bool, Option("--kafka", help="Send both to their topics, ending at the present.")] = False,
    scenario: Annotated[
        str | None, Option(help="Toll fraud, with prices and accounts: development, business, diaspora or cautious.")
    ] = None,
    wholesale: Annotated[
        str | None, Option(help="One wholesale trunk, with prices: development, transit or calling_cards.")
    ] = None,
    calls_a_day: Annotated[int, Option(help="With --wholesale: the trunk's size.")] = CALLS_A_DAY,
    layout: Annotated[
        str,
        Option(
            help="With --wholesale: the line is the trunk, or callers, or callers with the trunk as account.",
            metavar="trunk|callers|account",
        ),
    ] = "trunk",
    deck: Annotated[
        Path | None, Option("--rates", help="With --scenario or --wholesale: write its rate deck here.")
    ] = None,
    hard: Annotated[
        bool, Option("--hard", help="With --scenario: add repeat raids, trunks, heavy callers and slow frauds.")
    ] = False,
    costless: Annotated[
        bool, Option("--costless", help="With --scenario: add robocalls, SIM boxes, toll-free pumping and floods.")
    ] = False,
    subscribers: int = SUBSCRIBERS,
    days: float = 28,
    fraud_share: Annotated[float, Option(help="Of the subscribers.")] = FRAUD_SHARE,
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
    from dialwatch.kafka.cluster import Cluster
    from dialwatch.kafka.sender import Sender
    from dialwatch.simulator.simulation import MONDAY

    if not (calls or labels or deck or send):
        raise UserError("say where the traffic goes: --calls FILE and --labels FILE, or --kafka")
    if wholesale is None and (calls_a_day != CALLS_A_DAY or layout != "trunk"):
        raise UserError("--calls-a-day and --layout apply only to a trunk: add --wholesale development")
    if wholesale is not None and (scenario is not None or hard or costless or subscribers != SUBSCRIBERS):
        raise UserError("--scenario, --hard, --costless and --subscribers do not apply to --wholesale")
    is_priced = scenario is not None or wholesale is not None
    if deck and not is_priced:
        raise UserError("only a scenario has a rate deck: add --scenario development")
    if (hard or costless) and scenario is None:
        raise UserError(f"--{'hard' if hard else 'costless'} applies only to a scenario: add --scenario development")
    if is_priced and (fraud_share != FRAUD_SHARE or wrong_labels):
        raise UserError("--fraud-share and --wrong-labels do not apply to a scenario")
    refuse_overwriting([config], [calls, labels, deck])
    sender = Sender(Cluster(settings)) if send else None
    start = int(time.time() - min(days, 3650) * 86400) * 1000 if send and days > 0 else MONDAY
    with screen.progress() as progress:
        task = progress.add_task("Simulating", total=None)
        if not is_priced:
            traffic = simulator.simulate(
                subscribers, days, seed=settings.seed, start=start, fraud_share=fraud_share, wrong_labels=wrong_labels
            )
            frauds = len(traffic.episodes)
            advice = ""
        else:
            traffic = (
                simulator.simulate_toll_fraud(
                    subscribers, days, variant=scenario, seed=settings.seed, start=start, hard=hard, costless=costless
                )
                if scenario is not None
                else simulator.simulate_wholesale(
                    calls_a_day, days, variant=wholesale or "", layout=layout, seed=settings.seed, start=start
                )
            )
            frauds = len(traffic.frauds)
            advice = f" Read them with --region {traffic.region} --timezone {traffic.timezone}."
            if deck:
                simulator.write_rates(traffic, deck)
        if calls:
            simulator.write_calls(traffic, calls)
        if labels:
            simulator.write_labels(traffic, labels)
        if sender:
            for sent in sender.play(traffic, speed):
                progress.update(task, description="Sending", total=len(traffic), completed=sent)
    whose = "one trunk" if wholesale else f"{len(traffic.names):,} subscribers"
    screen.say(
        f"Simulated {len(traffic):,} calls of {whose} over {days:g} days, "
        f"with {frauds:,} frauds and {len(traffic.labels):,} labels.{advice}"
    )
