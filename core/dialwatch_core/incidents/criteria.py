"""The operator's choices about when a score, or money at risk, becomes an alert."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from dialwatch_core.windows.shape import DAY_MINUTES, Shape

# The limits on spend, in relative units: see Prices.scale.
_DEFAULT_SPEND = {"line_hour": 200.0, "line_day": 500.0, "account_hour": 250.0, "account_day": 800.0}
_DEFAULT_PARALLEL = {"line_parallel": 10, "account_parallel": 20}
MOST_PREFIXES = 20_000


@dataclass(frozen=True)
class Ceilings:
    """Spend is in the rate deck's currency. 0 turns a ceiling off. None is the default, which spares trunks."""

    line_hour: float | None = None
    line_day: float | None = None
    line_parallel: int | None = None
    account_hour: float | None = None
    account_day: float | None = None
    account_parallel: int | None = None
    prefixes: tuple[str, ...] = ()  # any call to one of these raises an alert

    def __post_init__(self) -> None:
        for name in (*_DEFAULT_SPEND, *_DEFAULT_PARALLEL):
            if not 0 <= (getattr(self, name) or 0) <= 1e15:
                raise ValueError(f"ceilings.{name} must be 0 or more")
        if len(self.prefixes) > MOST_PREFIXES:
            raise ValueError(f"ceilings.prefixes may hold {MOST_PREFIXES:,} at most")
        for prefix in self.prefixes:
            digits = prefix.removeprefix("+")
            if not (digits.isascii() and digits.isdigit() and len(digits) <= 15):
                raise ValueError(f"in ceilings.prefixes, {prefix!r} must be up to 15 digits, with or without +")

    def in_money(self, scale: float) -> Ceilings:
        """With every default filled in, for prices of this scale."""
        defaults: dict = {name: units * scale for name, units in _DEFAULT_SPEND.items()} | _DEFAULT_PARALLEL
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})


@dataclass(frozen=True)
class Criteria:
    open_threshold: float = 0.6
    close_threshold: float = 0.5
    budget: int | None = None  # alerts a day, over all partitions
    audits: int = 5  # a day, over all partitions, beside the budget
    horizon_minutes: int | None = None  # the window, unless given
    refresh_minutes: int | None = None  # a fourteenth of the window, unless given; 0 for never
    risk_threshold: float | None = None  # the money at stake that opens an incident; 0 for never
    price_scale: float | None = None  # money for each relative unit, where the rate deck does not tell
    ceilings: Ceilings = field(default_factory=Ceilings)
    in_progress_minutes: int = 240  # after which a call with no end is dropped
    block_over: float | None = None  # the money at risk at which the driver is told to block a line
    block_account_over: float | None = None  # likewise an account, for what an attack on it has cost in a day
    least_pattern_odds: float = 0.0  # the log odds at which a starting prototype raises an alert

    def __post_init__(self) -> None:
        if not 0 <= self.close_threshold < self.open_threshold <= 1:
            raise ValueError("thresholds must keep 0 <= close_threshold < open_threshold <= 1")
        for name in ("budget", "audits", "horizon_minutes", "refresh_minutes"):
            if not 0 <= (getattr(self, name) or 0) <= 10**7:
                raise ValueError(f"{name.removesuffix('_minutes')} must be from 0 to 10 million")
        if not 1 <= self.in_progress_minutes <= DAY_MINUTES:
            raise ValueError("max_in_progress must be from a minute to a day")
        if not 0 <= (self.risk_threshold or 0) <= 1e15:
            raise ValueError("risk_threshold must be 0 or more")
        if self.price_scale is not None and not 1e-9 <= self.price_scale <= 1e9:
            raise ValueError("price_scale must be more than 0")

    @classmethod
    def of(cls, opening: float | None = None, closing: float | None = None, **others: Any) -> Criteria:
        """With a budget, the threshold starts lower: the budget raises it as far as it must."""
        if opening is None:
            opening = cls.open_threshold if others.get("budget") is None else 0.5
        return cls(opening, max(round(opening - 0.1, 9), 0) if closing is None else closing, **others)

    @property
    def watches_money(self) -> bool:
        limits = [getattr(self.ceilings, name) for name in (*_DEFAULT_SPEND, *_DEFAULT_PARALLEL)]
        may_block = self.block_over or self.block_account_over
        return bool(self.ceilings.prefixes or may_block) or set(limits) | {self.risk_threshold} != {0}

    def horizon(self, shape: Shape) -> int:
        return shape.window_minutes if self.horizon_minutes is None else self.horizon_minutes

    def sample_every(self, shape: Shape) -> int:
        usual = max(shape.window_minutes // 14, min(shape.window_minutes, DAY_MINUTES))
        return self.refresh_minutes or usual


def sweep_minutes(shape: Shape) -> int:
    """Hourly, but a dozen times a window at least, and about 500 at most."""
    return max(min(60, shape.window_minutes // 12), shape.window_minutes // (500 * 60) * 60)
