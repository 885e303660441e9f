"""What a policy that is proposed from four simulated weeks, with no labels, refuses in the next two."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from dialwatch.offline.backtest.enforcement import Enforcement
from dialwatch.offline.backtest.trial import Trial
from dialwatch.offline.proposal import Past, proposal_text
from dialwatch.offline.replay import Replay
from dialwatch.records.policies import parse_policy
from dialwatch.settings import settings_from
from dialwatch.simulator.simulation import MONDAY
from dialwatch_core.calls import DAY, OUT
from dialwatch_core.numbers.destinations import DESTINATIONS
from dialwatch_core.numbers.kinds import classify_calls
from dialwatch_core.policy.policy import Policy
from tools.compare.money import Figures
from tools.compare.months import month

LINES = 500
PAST_DAYS = 28
HELD_OUT_DAYS = 14


def _counts(variant: str, seed: int) -> Counter[str]:
    simulated = month(variant, seed, LINES, PAST_DAYS + HELD_OUT_DAYS, True)  # hard traffic
    calls, frauds = simulated.calls, simulated.frauds
    values = {"region": simulated.region, "timezone": simulated.timezone, "rates": simulated.deck}
    settings = settings_from(values | {"refresh_every": "0m"})
    tariff = settings.tariff()
    cut_ms = MONDAY + PAST_DAYS * DAY

    def replay(policy: Policy | None = None) -> Replay:
        return Replay(settings.first_model(), settings.criteria, settings.training, False, tariff, policy)

    past = Past(Trial(replay(), [calls], [], cut_ms), [calls])
    habits = past.habits()
    policy = parse_policy(proposal_text(past, habits, "block"), settings.dialect)
    trial = Trial(replay(policy), [calls], [], int(calls.ends.max()))
    refusals = Enforcement(settings, trial, lambda: [calls], partial(replay, policy)).refusals

    made = calls[calls.rows["direction"] == OUT]
    names = list(zip(made.subscribers(), *(made.rows[field].tolist() for field in ("start_ms", "peer")), strict=True))
    fraudulent = {
        (frauds.ledger.lines[line], *rest) for line, *rest in frauds.calls[["line", "start_ms", "peer"]].tolist()
    }
    why = {(one.call.line, one.call.start_ms, one.call.peer): one.why for one in refusals}
    is_fraud, is_refused = (np.array([name in among for name in names]) for among in (fraudulent, why))
    is_blocked = np.array([why.get(name) == "block" for name in names])
    _, countries, is_abroad = classify_calls(tariff.plan, made)
    is_later = made.rows["start_ms"] >= cut_ms
    is_honest = is_later & ~is_fraud
    customers = np.array([account or line for account, line in zip(made.accounts(), made.subscribers(), strict=True)])
    kept_out = {(customer.name, place) for customer, its in habits.items() for place in its.suspect}
    places = (DESTINATIONS[country].region for country in countries.tolist())
    is_kept_out = np.array([pair in kept_out for pair in zip(customers.tolist(), places, strict=True)]) & ~is_blocked
    costs = tariff.costs(made)

    def pairs(among: np.ndarray) -> set[tuple[str, int]]:
        return set(zip(customers[among].tolist(), countries[among].tolist(), strict=True))

    only_by_fraud = pairs(is_abroad & ~is_later & is_fraud) - pairs(~is_later & ~is_fraud)
    is_permitted = policy.breaches(made, policy.places_for(made)) == 0
    return Counter(
        {
            "honest calls": int(is_honest.sum()),
            "honest calls abroad": int((is_honest & is_abroad).sum()),
            "honest calls refused for their country": int((is_honest & is_refused & ~is_blocked).sum()),
            "of those, since an alert had kept it out": int((is_honest & is_refused & is_kept_out).sum()),
            "honest calls refused by a block": int((is_honest & is_blocked).sum()),
            "customers": len(set(customers[is_later])),
            "customers with an honest call refused": len(set(customers[is_honest & is_refused])),
            "cost of fraud": round(costs[is_later & is_fraud].sum()),
            "cost of fraud refused": round(costs[is_later & is_fraud & is_refused].sum()),
            "countries that only a customer's fraud had called": len(only_by_fraud),
            "of those, allowed": len(only_by_fraud & pairs(is_permitted & ~is_later & is_fraud)),
        }
    )


def proposals(pool: Executor, variant: str, seeds: Sequence[int], _decks: Sequence[bool]) -> Figures:
    """Summed over the seeds, and always with the deck."""
    runs = list(pool.map(partial(_counts, variant), seeds))
    return {f"proposals, {variant}": {measure: [sum(run[measure] for run in runs)] for measure in runs[0]}}
