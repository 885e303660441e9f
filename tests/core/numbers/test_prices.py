import math
import random

import numba
import numpy as np
import pytest

from dialwatch_core.calls import Calls, Texts, pack_peers
from dialwatch_core.numbers.prices import ALWAYS_MS, RATE
from dialwatch_core.numbers.tariff import Tariff


def deck(*rows, region="GB"):
    """Each row is a prefix, a rate, and any other fields."""
    table = np.zeros(len(rows), RATE)
    table["effective_ms"] = ALWAYS_MS
    for i, (prefix, rate, others) in enumerate(rows):
        for field, value in {"prefix": int(f"2{prefix}"), "rate": rate, **others}.items():
            table[field][i] = value
    return Tariff.of(region, table, ["", "Somalia Mobile"])


def costs(tariff, peers, seconds=60, start_ms=0, **columns):
    subscribers = Texts.of(["201"] * len(peers))
    return tariff.costs(Calls.of(subscribers, start_ms, np.multiply(seconds, 1000), Texts.of(peers), **columns))


def test_the_price_is_that_of_a_plain_search_of_the_deck():
    rng = random.Random(3)

    def digits(fewest, most):
        return "25" + "".join(rng.choices("019", k=rng.randint(fewest, most)))

    keys = sorted({(digits(0, 7), rng.choice([100, 200, 300])) for _ in range(400)} | {("2", 200)})
    rng.shuffle(keys)
    rates = {key: rng.random() for key in keys}
    tariff = deck(*[(prefix, rate, {"effective_ms": since}) for (prefix, since), rate in rates.items()])
    calls = [(digits(4, 10), rng.choice([50, 100, 250, 400])) for _ in range(1000)]

    expected = []
    for number, start_ms in calls:
        matches = [(prefix, since) for prefix, since in keys if number.startswith(prefix)]
        in_effect = [key for key in matches if key[1] <= start_ms]
        if in_effect:
            expected.append(rates[max(in_effect, key=lambda key: (len(key[0]), key[1]))])
        else:
            expected.append(rates[max(matches, key=lambda key: (len(key[0]), -key[1]))])
    found = costs(tariff, ["+" + number for number, _ in calls], start_ms=[start_ms for _, start_ms in calls])
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("terms", "seconds", "cost"),
    [
        ({}, 90.5, 0.905),
        ({"first_s": 60, "step_s": 60}, 61, 1.2),
        ({"first_s": 60, "step_s": 60}, 60, 0.6),
        ({"first_s": 30, "step_s": 6}, 1, 0.3),
        ({"first_s": 30, "step_s": 6}, 37, 0.42),
        ({"connect_fee": 0.25}, 60, 0.85),
        ({"connect_fee": 0.25, "first_s": 60}, 0, 0),
        ({"connect_fee": 0.25, "included_s": 30}, 20, 0.25),
        ({"connect_fee": 0.25, "included_s": 30}, 90, 0.85),
    ],
)
def test_fees_and_increments(terms, seconds, cost):
    assert costs(deck(("252", 0.6, terms)), ["+252612345678"], seconds)[0] == pytest.approx(cost)


def test_a_calls_own_cost_wins_unless_it_is_nothing_for_a_high_cost_call():
    tariff = deck(("252", 0.6, {}), ("44", 0.01, {}), ("4470", 0.5, {}))
    assert costs(tariff, ["+252612345678"] * 3, cost=[2.5, 0, -1]) == pytest.approx([2.5, 0.6, 0.6])
    assert costs(tariff, ["+442079460123", "+447012345678"], cost=0) == pytest.approx([0, 0.5])


@pytest.mark.parametrize("region", ["US", "GB", None])
def test_a_price_for_all_of_plus_one_is_not_that_of_its_islands(region):
    tariff = deck(("1", 0.002, {}), ("1809", 0.2, {}), ("252", 0.6, {}), region=region)
    usa, canada, dominican, jamaica = costs(tariff, ["+12025550123", "+14165550123", "+18092345678", "+18765550123"])
    assert (usa, canada, dominican) == pytest.approx((0.002, 0.002, 0.2))
    assert jamaica == pytest.approx(0.15 * tariff.prices.scale)


def test_relative_prices():
    peers = ["202", "999", "+442079460123", "+12025550123", "+254712123456", "+252612345678", "+449098790123"]
    tariff = Tariff.built_in("GB")
    assert costs(tariff, [*peers, "+881612345678"]) == pytest.approx([0, 0, 0.01, 0.03, 0.15, 0.6, 1, 3])
    assert not tariff.is_money


def test_a_number_that_the_deck_lacks_is_priced_in_the_decks_currency():
    in_cents = deck(("1", 3, {}), ("254", 15, {}), ("9", 7, {}))
    assert costs(in_cents, ["+252612345678", "+442079460123", "999", "9001"]) == pytest.approx([60, 1, 0, 0])
    assert math.isclose(in_cents.prices.scale, 100)


def test_with_no_region_long_bare_digits_are_looked_up():
    assert costs(deck(("252", 9, {}), region=None), ["252612345678"])[0] == 9


def test_names_come_from_the_deck_where_it_has_them():
    tariff = deck(("2526", 0.9, {"name": 1}), ("252", 0.6, {}))
    peers = pack_peers(*Texts.of(["+252612345678", "+2524012345", "+449098790123"])).tolist()
    assert [tariff.name_of(peer) for peer in peers] == ["Somalia Mobile", "Somalia", "United Kingdom premium rate"]


def test_kernels_compile_once_for_all_tariffs():
    tariffs = [Tariff.built_in(None), Tariff.built_in("US"), deck(("252", 0.6, {}))]
    assert len({numba.typeof((tariff.plan, tariff.prices)) for tariff in tariffs}) == 1
