"""Simulated toll fraud made ready for measuring, and the spend rule's results on it. Both are cached under build/."""

import hashlib
import os
import pickle
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from dialwatch import simulator
from dialwatch.offline.backtest import ledger, money, spend_rule, tuning
from dialwatch.offline.backtest.ledger import ENTRY, Ledger
from dialwatch.offline.backtest.money import NO_FRAUD, Frauds, Outcome
from dialwatch.offline.backtest.spend_rule import SpendRule
from dialwatch.simulator.simulation import MONDAY
from dialwatch.simulator.toll import VARIANTS, TollTraffic, simulate_toll_fraud
from dialwatch.simulator.toll.destinations import look_up
from dialwatch.simulator.toll.network import Storyline
from dialwatch_core import calls
from dialwatch_core.calls import DAY, OUT, Calls
from tools.broker.java import BUILD

CACHE = BUILD / "money"
LINES = 1500
DAYS = 28
RULE_SEEDS = range(1000, 1008)
RULE_TRIALS = 5000

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _source_digest() -> str:
    """Changes whenever the code behind a cached result does."""
    modules = [Path(module.__file__ or "") for module in (calls, ledger, money, spend_rule, tuning)]
    files = [*sorted(Path(simulator.__file__).parent.rglob("*.py")), *modules, Path(__file__)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _path(*parts: object) -> Path:
    folder = CACHE / _source_digest()
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "-".join(map(str, parts))


def _on_disk(function: Function) -> Function:
    @wraps(function)
    def cached(*arguments: object) -> Any:
        path = _path(function.__name__, *arguments)
        if not path.exists():
            unfinished = path.with_suffix(f".{os.getpid()}")
            unfinished.write_bytes(pickle.dumps(function(*arguments)))
            unfinished.replace(path)
        return pickle.loads(path.read_bytes())

    return cast(Function, cached)


@dataclass(frozen=True)
class Month:
    calls: Calls
    region: str
    timezone: str
    deck: Path
    frauds: Frauds
    lookalikes: Frauds  # the honest stories, so that a false alert can be put down to one
    allowed: dict[str, int]  # the lines whose habits the operator allows, and from when
    costless: Frauds  # the frauds that cost nothing, which are not among `frauds`
    kinds: dict[str, str]  # of each line


def ledger_of(traffic: TollTraffic, variant: str, days: int) -> tuple[Ledger, np.ndarray]:
    """The ledger at the simulator's own prices, and the story of each entry."""
    home = VARIANTS[variant].home
    ordinary = (f"+{home.fixed.prefix}", f"+{home.mobile.prefix}", f"+{home.toll_free.prefix}")
    return _ledger_of_rows(traffic, np.flatnonzero([not peer.startswith(ordinary) for peer in traffic.peer]), days)


def _costless_frauds(traffic: TollTraffic, days: int) -> Frauds:
    stories = [index for index, story in enumerate(traffic.stories) if story.costless]
    ledger, story_of_entry = _ledger_of_rows(traffic, np.flatnonzero(np.isin(traffic.story, stories)), days)
    ledger.entries["outgoing"] = True  # so that an alert on a flooded line covers the flood
    return marked(ledger, story_of_entry, traffic.stories, fraud=True)


def _ledger_of_rows(traffic: TollTraffic, rows: np.ndarray, days: int) -> tuple[Ledger, np.ndarray]:
    peers = traffic.peer[rows].tolist()
    account_of_line = [account or line for account, line in zip(traffic.accounts, traffic.names, strict=True)]
    accounts, account_index = np.unique(account_of_line, return_inverse=True)

    entries = np.empty(len(rows), ENTRY)
    entries["line"] = traffic.subscriber[rows]
    entries["account"] = account_index[entries["line"]]
    entries["start_ms"] = traffic.start[rows]
    entries["end_ms"] = traffic.start[rows] + traffic.duration[rows]
    entries["peer"] = [int("2" + peer[1:]) for peer in peers]
    entries["destination"] = np.unique([look_up(traffic.deck, peer[1:])[1] for peer in peers], return_inverse=True)[1]
    entries["outgoing"] = traffic.direction[rows] == OUT
    entries["cost"] = traffic.cost[rows]
    return Ledger(entries, traffic.names, accounts.tolist(), MONDAY, MONDAY + days * DAY), traffic.story[rows]


def marked(ledger: Ledger, story_of_entry: np.ndarray, stories: list[Storyline], fraud: bool) -> Frauds:
    chosen = [index for index in np.unique(story_of_entry).tolist() if index >= 0 and stories[index].fraud == fraud]
    marks = np.where(np.isin(story_of_entry, chosen), np.searchsorted(chosen, story_of_entry), NO_FRAUD)
    return Frauds(ledger, marks, [stories[index].kind for index in chosen])


@_on_disk
def month(variant: str, seed: int, lines: int, days: int, hard: bool = False, costless: bool = False) -> Month:
    traffic = simulate_toll_fraud(lines, days, variant=variant, seed=seed, hard=hard, costless=costless)
    deck = _path("deck", variant, seed, lines, f"{days}{'-costless' * costless}.csv")
    simulator.write_rates(traffic, deck)
    ledger, story_of_entry = ledger_of(traffic, variant, days)
    frauds = marked(ledger, story_of_entry, traffic.stories, fraud=True)
    lookalikes = marked(ledger, story_of_entry, traffic.stories, fraud=False)
    return Month(
        traffic.calls(),
        traffic.region,
        traffic.timezone,
        deck,
        frauds,
        lookalikes,
        traffic.allowed,
        _costless_frauds(traffic, days),
        traffic.kinds,
    )


def seen_live(frauds: Frauds) -> Frauds:
    """For detectors that see calls while they are up."""
    live = copy(frauds)
    live.ledger = replace(frauds.ledger, live=True)
    return live


@_on_disk
def tuned_rules(variant: str, live: bool) -> list[SpendRule]:
    """Tuned on other months of the very variant that they will be tested on, with the truth about every call."""
    truths = []
    for seed in RULE_SEEDS:
        traffic = simulate_toll_fraud(LINES, DAYS, variant=variant, seed=seed)
        truths.append(marked(*ledger_of(traffic, variant, DAYS), traffic.stories, fraud=True))
    return tuning.tune([seen_live(truth) for truth in truths] if live else truths, RULE_TRIALS)


@_on_disk
def rule_outcomes(variant: str, live: bool, seed: int) -> list[Outcome]:
    frauds = month(variant, seed, LINES, DAYS).frauds
    return tuning.outcomes_of(tuned_rules(variant, live), seen_live(frauds) if live else frauds)
