"""What casework asks of dialwatch. `group` answers for the running workers, and `offline.review` for a file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dialwatch.blocks.table import BlockTable
from dialwatch.cases.accounts import Accounts
from dialwatch.cases.health import GroupHealth
from dialwatch.cases.table import Change
from dialwatch.kafka.models import Published
from dialwatch.storage.blocks import Block
from dialwatch.storage.schema import Receipt
from dialwatch_core.directory import Found, Search
from dialwatch_core.dossier import Dossier, Query
from dialwatch_core.learning.labels import Label


class Allowed(NamedTuple):
    name: str
    until_ms: int
    everything: bool  # or only its habits


class Detector(Protocol):
    """All that changes something may be repeated with no further effect."""

    is_live: bool  # or else it is a file's, where there is no switch and no later call

    def health(self) -> GroupHealth: ...

    def record(self, changes: Sequence[Change]) -> None:
        """Store records of cases. It returns once the table has them, and all that was stored before them."""

    def catch_up(self) -> None:
        """Returns once the table has all that any server had stored by now."""

    def dossier(self, line: str, query: Query) -> Dossier | None:
        """None if no call of the line is held."""

    def lines(self, search: Search) -> Found: ...

    def accounts(self) -> Accounts:
        """Up to date, which may take some seconds."""

    def judge(self, label: Label, at_ms: int) -> Receipt:
        """Of two verdicts on one moment, that with the later `at_ms` stands."""

    def judge_range(self, prefix: str, fraud: bool | None) -> None:
        """None takes the verdict back."""

    def judge_attacks(self, ids: Sequence[str], fraud: bool | None) -> None:
        """By the ids of their totals. Calls that are found normal go back to their owners' habits."""

    def allow(self, name: str, until_ms: int, everything: bool) -> None:
        """0 takes it off the list."""

    def allowed(self) -> list[Allowed]: ...

    def blocks(self) -> BlockTable | None:
        """None while they are not known."""

    def block(self, blocks: Sequence[Block]) -> None:
        """An account's block is given its other lines."""

    def lift(self, blocks: Sequence[str], author: str) -> None: ...

    def restore(self, blocks: Sequence[str]) -> None:
        """Take back their lifts."""

    def models(self) -> list[Published]:
        """Oldest first. The last is live."""

    def roll_back(self, version: int, request: str) -> int:
        """Once for each request. Returns the version under which it is live again."""
