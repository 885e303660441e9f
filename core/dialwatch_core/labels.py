"""An analyst's verdict. Times are epoch milliseconds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Label:
    subscriber: str
    fraud: bool
    alert: str | None = None  # the alert judged
    at: int | None = None  # the moment described
    known: int | None = None  # when the verdict became known
