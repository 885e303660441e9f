"""Plain limits on dear calls, which no model can talk the operator out of."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
