"""Noticing that the records' costs are in a smaller unit than the prices and thresholds, such as cents or yen."""

from __future__ import annotations

from statistics import median

import numpy as np

from dialwatch.errors import UserError
from dialwatch.settings import Settings
from dialwatch_core.calls import IN, MINUTE, UNRATED, Calls
from dialwatch_core.numbers.tariff import Tariff

FEWEST_LINES = 10  # so that no raid can pass for a wrong unit
FEWEST_CALLS = 50
MOST_CALLS = 2000  # that are looked at
TIMES_THE_PRICE = 30  # at which every call at home is high-cost


class CostCheck:
    """Compares the first costs of a feed with the prices of their calls."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ratios: dict[int, list[float]] = {}  # by line
        self._calls = MOST_CALLS if settings.cost_unit == "whole" else 0

    def see(self, calls: Calls, tariff: Tariff) -> None:
        """Raises UserError if most lines' costs are far above their prices."""
        settings = self._settings
        if self._calls >= MOST_CALLS or (settings.risk_threshold is not None and not tariff.is_money):
            return
        is_rated = (calls.rows["cost"] > 0) & (calls.rows["direction"] != IN)
        rated = calls[np.flatnonzero(is_rated)[: MOST_CALLS - self._calls]]
        if not len(rated):
            return
        self._calls += len(rated)
        costs = rated.rows["cost"].tolist()
        rated.rows["cost"] = UNRATED
        rated.rows["duration_ms"] = np.maximum(rated.rows["duration_ms"], MINUTE)  # as it may have been billed
        prices = tariff.scaled(settings.price_scale).costs(rated).tolist()
        for key, cost, price in zip(rated.keys().tolist(), costs, prices, strict=True):
            if price > 0:
                self._ratios.setdefault(key, []).append(cost / price)
        if self._calls < FEWEST_CALLS or len(self._ratios) < FEWEST_LINES:
            return
        if (times := median(map(median, self._ratios.values()))) >= TIMES_THE_PRICE:
            currency = (
                "give a deck in their currency" if tariff.is_money else f"set price_scale = {float(f'{times:.0e}'):g}"
            )
            raise UserError(
                f"the calls' costs are about {times:,.0f} times their prices, so honest calls would raise alerts. "
                f'If they are cents or pence, set cost_unit = "cents". If they are in another currency, {currency}. '
                'If they are right, set cost_unit = "whole"'
            )
