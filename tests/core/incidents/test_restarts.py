"""An engine that starts again from what was stored raises the alerts of one that ran on."""

from dataclasses import replace

import numpy as np
import pytest

from dialwatch_core.calls import DAY, MINUTE
from dialwatch_core.incidents.criteria import Ceilings, Criteria
from tests.core.incidents.test_money import LINE, NIGHT, in_order, quiet, raid
from tests.driving import Driven


def alerts_of(model, criteria, calls, cuts=()):
    engine = Driven(model, criteria)
    for first, stop in zip([0, *cuts], [*cuts, len(calls)], strict=True):
        engine.feed(calls[first:stop])
        engine = engine.restarted()
    return engine.alerts


@pytest.mark.parametrize("budget", [None, 5])
def test_on_simulated_traffic(trained, traffic, budget):
    calls = traffic.calls()
    cuts = np.sort(np.random.default_rng(0).integers(0, len(calls), 25)).tolist()
    criteria = Criteria(budget=budget)
    assert alerts_of(trained, criteria, calls, cuts) == alerts_of(trained, criteria, calls) != []


def test_while_a_line_rests_after_old_news(trained):
    """The first raid's calls still lift the score when the second begins, so the line rests until the next sweep."""
    model = replace(trained, shape=replace(trained.shape, region="GB"))
    again = NIGHT + 4 * DAY
    first = raid(calls=200, minutes=10, every=MINUTE)
    second = raid(calls=80, at=again, minutes=10, every=MINUTE)
    calls = in_order(quiet() + first + second)
    cuts = np.flatnonzero(calls.ends > again)[:60:3].tolist()
    no_ceilings = Ceilings(line_hour=0, line_day=0, line_parallel=0)
    criteria = Criteria(open_threshold=0.51, close_threshold=0.505, risk_threshold=20, ceilings=no_ceilings)
    whole = alerts_of(model, criteria, calls)
    assert any(alert["subscriber"] == LINE and alert["at"] > again for alert in whole)
    assert alerts_of(model, criteria, calls, cuts) == whole
