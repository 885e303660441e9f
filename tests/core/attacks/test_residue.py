from dialwatch_core.attacks.counting import _add
from dialwatch_core.attacks.totals import Sum


def test_calls_that_are_taken_out_again_leave_no_cost_behind():
    cost = 0.07000000029802322  # 0.07 as a record holds it
    sums = {"Chad": Sum(1)}
    for _ in range(5):
        _add(sums, "Chad", Sum(1, 1000, cost, cost))
    _add(sums, "Chad", Sum(-5, -5000, -5 * cost, -5 * cost))
    assert repr(sums["Chad"]) == repr(Sum(1))
