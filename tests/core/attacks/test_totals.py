"""Every count and amount in totals and alerts, against sums over the input, through batches and restarts."""

import random
import re
from collections import Counter

import pytest

from dialwatch_core.calls import DAY, HOUR, MINUTE, OUT, SECOND
from tests.core.incidents.test_money import LINE, MONDAY, NIGHT, deck, engine_of, in_order, opened, quiet
from tests.reference import Call

PRICES = {"+252": ("Somalia", 1.0), "+535": ("Cuba", 0.6)}


def cost(calls):
    return sum(PRICES[call.peer[:4]][1] * call.duration / MINUTE for call in calls)


def random_raid(rng, at):
    prefixes = rng.sample(["+25261500", "+25290700", "+5352000"], rng.randint(1, 3))
    every = rng.choice([5 * SECOND, MINUTE, 4 * MINUTE])
    return [
        Call(
            LINE,
            at + i * every,
            rng.randrange(600, 2400) * SECOND,
            f"{rng.choice(prefixes)}{rng.randrange(50):04}",
            OUT,
        )
        for i in range(rng.choice([12, 60, 250]))
    ]


def most_at_once(calls):
    return max(sum(other.start <= call.start < other.start + other.duration for other in calls) for call in calls)


@pytest.mark.parametrize("seed", range(12))
def test_totals_and_sentences_are_sums_over_the_raids_own_calls(seed):
    rng = random.Random(seed)
    raids = [random_raid(rng, NIGHT + day * DAY + rng.randrange(20) * HOUR) for day in (0, rng.randint(4, 9))]
    owner = [Call(LINE, at, 4 * MINUTE, "+33199000000", OUT) for at in range(MONDAY, MONDAY + 22 * DAY, 7 * HOUR)]
    calls = in_order(quiet(22) + owner + raids[0] + raids[1])
    cuts = sorted(rng.sample([i for i, start in enumerate(calls.rows["start_ms"]) if start >= NIGHT], 12))
    engine = engine_of(deck())
    for first, stop in zip([0, *cuts], [*cuts, len(calls)], strict=True):
        engine.feed(calls[first:stop])
        if rng.random() < 0.5:
            engine = engine.restarted()

    for totals, made in zip(engine.totals, raids, strict=True):
        assert totals.total[:3] == (len(made), sum(call.duration for call in made), pytest.approx(cost(made)))
        assert (totals.first_ms, totals.last_ms) == (made[0].start, max(call.start + call.duration for call in made))
        assert totals.at_once == most_at_once(made)
        assert {start: sums.calls for start, sums in totals.hours.items()} == Counter(
            call.start // HOUR * HOUR for call in made
        )
        for name, sums in totals.destinations.items():
            there = [call for call in made if PRICES[call.peer[:4]][0] == name]
            assert (sums.calls, sums.cost) == (len(there), pytest.approx(cost(there)))

    alerts = [alert for alert in opened(engine) if alert["at"] >= NIGHT]
    assert len(alerts) >= 2
    for alert in alerts:
        made = raids[alert["at"] >= raids[1][0].start]
        count, amount = re.match(r"(\d+) calls? .* ([\d,.]+) so far", alert["summary"]).groups()
        ended = sorted(made, key=lambda call: call.start + call.duration)[: int(count)]
        assert ended[-1].start + ended[-1].duration == alert["at"]
        assert amount == f"{cost(ended):,.2f}"
        assert alert["intruder"]["cost"] == pytest.approx(cost(ended), abs=1e-3)
