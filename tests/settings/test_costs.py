"""Costs in cents, or in a small currency."""

import json

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.kafka.sender import for_the_topic
from dialwatch.records.messages import CallDecoder
from dialwatch.settings import settings_from
from dialwatch.settings.costs import CostCheck


def decoded(settings, calls):
    messages = [call if isinstance(call, bytes) else json.dumps(call).encode() for call in calls]
    return CallDecoder(settings.dialect).decode(messages, np.zeros(len(calls), np.int64)).calls


def call(line, cost, name="cost"):
    return {"subscriber": str(line), "start": 10**9, "duration": 120, "peer": "+33612345678", name: cost}


@pytest.mark.parametrize(
    ("settings", "name", "expected"),
    [
        ({"map": {"cost": "priceCents"}}, "priceCents", 0.25),
        ({"map": {"cost": "Cost (pence)"}}, "Cost (pence)", 0.25),
        ({"cost_unit": "cents"}, "cost", 0.25),
        ({"map": {"cost": "cost_cents"}, "price_scale": 100}, "cost_cents", 25),
        ({"map": {"cost": "cost_centre_charge"}}, "cost_centre_charge", 25),
    ],
)
def test_cents_are_read_as_hundredths_and_only_once(settings, name, expected):
    settings = settings_from(settings)
    sent = for_the_topic(settings, json.dumps(call(1, expected)).encode())
    assert decoded(settings, [call(1, 25, name), sent]).rows["cost"].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("settings", "lines", "cost", "is_refused"),
    [
        ({}, 20, 6, True),
        ({}, 20, 0.3, False),
        ({}, 3, 6, False),  # a raid on high-cost numbers
        ({"cost_unit": "cents"}, 20, 6, False),
        ({"cost_unit": "whole"}, 20, 6, False),
        ({"price_scale": 100}, 20, 6, False),
    ],
)
def test_costs_far_above_their_prices_are_refused(settings, lines, cost, is_refused):
    settings = settings_from(settings)
    check = CostCheck(settings)
    try:
        for i in range(100):
            check.see(decoded(settings, [call(i % lines, cost)]), settings.tariff())
    except UserError as error:
        assert is_refused
        assert "about 100 times" in str(error)
    else:
        assert not is_refused
