"""Which crossings become blocks. The learner's worker and `backtest` share these rules, each with its own clock.

A line or an account gets no second block until its first would have run out. So one that is lifted stays lifted.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Literal

from dialwatch.settings import spans
from dialwatch.settings.acting import ActionSettings
from dialwatch.storage.blocks import Block, Made, Release
from dialwatch_core.calls import DAY, HOUR, SECOND
from dialwatch_core.incidents.incident import Crossing
from dialwatch_core.windows.windows import subscriber_key

AUTHOR = "dialwatch"

Outcome = Literal["made", "reported", "capped", "too_old", "needless"]


class Blocker:
    def __init__(self, actions: ActionSettings, made: Iterable[Made] = ()) -> None:
        self._actions = actions
        self.made = {one.id: one for one in made}

    def block(self, crossing: Crossing, at_ms: int) -> tuple[Outcome, Block | None]:
        actions = self._actions
        limit = actions.block_account_over if crossing.account else actions.block_over
        key = subscriber_key(crossing.subscriber)
        account_key = subscriber_key(crossing.account) if crossing.account else 0
        alike = [made for made in self.made.values() if made.report_only == actions.report_only]
        holding = [made for made in alike if made.until_ms > at_ms]
        if any(made.account_key == account_key and (account_key or made.key == key) for made in holding):
            return "needless", None
        if limit is None and not crossing.reason:  # the setting has been taken out since
            return "needless", None
        if crossing.at_ms < at_ms - DAY:  # as when a month of records is sent at once
            return "too_old", None
        if sum(made.made_ms > at_ms - HOUR for made in alike) >= actions.blocks_an_hour:
            return "capped", None

        block = Block(
            id=hashlib.blake2b(f"{crossing.alert}:{crossing.at_ms}".encode(), digest_size=16).hexdigest(),
            kind="account" if crossing.account else "line",
            target=crossing.account or crossing.subscriber,
            made_ms=at_ms,
            until_ms=at_ms + round(spans.seconds(actions.block_for) * SECOND),
            author=AUTHOR,
            reason=crossing.reason or f"{crossing.at_risk:,.2f} at risk; the limit is {limit:,.2f}",
            lines=tuple(crossing.lines),
            automatic=True,
            report_only=actions.report_only,
            alert=crossing.alert,
        )
        made = Made(block.id, key, at_ms, block.until_ms, crossing.at_ms, block.report_only, account_key=account_key)
        self.made[block.id] = made
        return "reported" if block.report_only else "made", block

    def release(self, release: Release) -> list[Made]:
        """Those that it lifts. A verdict on an earlier day says nothing of the calls behind a block.

        An account's alert is judged under the name of its worst line, but allowed only under its own.
        """
        lifted = []
        for made in self.made.values():
            key = made.account_key if made.account_key and release.cause == "allowed" else made.key
            if key == release.key and (release.at_ms is None or release.at_ms > made.crossed_ms - DAY):
                made.lifted = True
                lifted.append(made)
        return lifted

    def drop_old(self, at_ms: int) -> list[str]:
        """The ids of those that neither hold nor count towards the cap any longer."""
        old = [made.id for made in self.made.values() if max(made.until_ms, made.made_ms + HOUR) < at_ms]
        for name in old:
            del self.made[name]
        return old
