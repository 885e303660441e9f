"""The operator's choices about how verdicts are learned."""

from dataclasses import dataclass
from typing import Literal

FALSE_ALERTS = 1.6


@dataclass(frozen=True)
class Training:
    rule: Literal["margin", "paper"] = "margin"
    prototypes: int | None = None  # at most, in each class
    seed: int = 0
    false_alerts: float = FALSE_ALERTS  # a day for each 10,000 lines, from the prototypes and novelty

    def __post_init__(self) -> None:
        if self.rule not in ("margin", "paper"):
            raise ValueError(f"rule must be margin or paper, not {self.rule!r}")
        if self.prototypes is not None and not 1 <= self.prototypes <= 64:
            raise ValueError("prototypes must be from 1 to 64")
        if not 1e-4 <= self.false_alerts <= 1e4:
            raise ValueError("false_alerts must be from 0.0001 to 10000")
        if self.seed < 0:
            raise ValueError("seed must be 0 or more")

    def is_the_papers(self, histograms: int) -> bool:
        """Whether this is the paper's rule, or its model of one chain. Those learn from the verdicts alone."""
        return self.rule == "paper" or histograms == 1

    def most_prototypes(self, histograms: int) -> int:
        """One chain has two free parameters, and many prototypes in a plane only learn its noise."""
        return self.prototypes or (12 if histograms > 1 else 4 if self.rule == "paper" else 2)
