"""Whether one call may be put through. It answers from memory, and whenever it cannot know, the answer is yes."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from dialwatch.blocks.table import BlockTable
from dialwatch.records.times import now_ms
from dialwatch.settings import Settings
from dialwatch.storage.blocks import Block
from dialwatch_core.calls import MAX_DIGITS, Texts, pack_peers, peer_text
from dialwatch_core.intruders.claims import Claims
from dialwatch_core.intruders.dear_calls import DEAR, Pricing, price
from dialwatch_core.intruders.pricer import listed_ranges
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.numbers.emergency import may_be_emergency
from dialwatch_core.numbers.kinds import own_country
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peers, normalise_subscriber
from dialwatch_core.numbers.tariff import Tariff

OUTCOMES = ("allowed", "refused", "emergency", "reported", "unchecked")

# An exchange ignores digits after a whole number. Too many would make it a name, which is in no range and has no price.
_OVERDIALLED = re.compile(r"(\d{15})\d{3,}")


class Decision(NamedTuple):
    outcome: str  # one of OUTCOMES; only "refused" stops the call
    block: Block | None = None  # that refuses it, or would if it were not report-only


class Gate:
    def __init__(self, settings: Settings) -> None:
        self.table: BlockTable | None = None  # None while the blocks are not known to be up to date
        self._plan = NumberPlan.of(settings.region)
        self._price_scale = settings.price_scale
        self._never_blocked = {self._packed(number) for number in settings.actions.never_block}
        self._listed = listed_ranges(settings.ceilings.prefixes, settings.region)
        self.use(Tariff.built_in(settings.region))

    def use(self, tariff: Tariff) -> None:
        """Take up other prices, which decide what is dear."""
        prices = tariff.scaled(self._price_scale).prices
        self._pricing = Pricing(tariff.plan, prices, self._listed, Suspects.of({}), Claims.empty())

    def warm(self) -> None:
        """Load the kernels, so that no call waits for that."""
        line = normalise_subscriber(self._plan, "sip:+442079460123@example.org")
        self._is_dear(line, self._packed("tel:112"), 0)
        may_be_emergency("112")

    def decide(self, subscriber: str, peer: str, account: str = "") -> Decision:
        """The numbers are as the switch has them. Any thread may ask."""
        if may_be_emergency(peer):
            return Decision("emergency")
        table = self.table
        if table is None:
            return Decision("unchecked")
        at_ms = now_ms()
        line = normalise_subscriber(self._plan, subscriber.strip())
        account = account.strip()
        blocks = [*table.of("line", line), *(table.of("account", account) if account else table.of("member", line))]
        if not blocks and not table.has_any("range"):  # as for nearly every call, whose peer then needs no look
            return Decision("allowed")

        packed = self._packed(_OVERDIALLED.sub(r"\1", peer.strip()))
        if not packed:  # with no number, it cannot be told from an emergency call
            return Decision("unchecked")
        if packed in self._never_blocked:
            return Decision("emergency")
        blocks = [block for block in (*blocks, *_ranges_around(table, packed)) if table.is_live(block, at_ms)]
        if not all(block.all_calls for block in blocks) and not self._is_dear(line, packed, at_ms):
            blocks = [block for block in blocks if block.all_calls]
        if not blocks:
            return Decision("allowed")
        block = min(blocks, key=lambda block: (block.report_only, -block.until_ms))
        return Decision("reported" if block.report_only else "refused", block)

    def _packed(self, peer: str) -> int:
        return int(pack_peers(*normalise_peers(self._plan, Texts.of([peer])))[0])

    def _is_dear(self, line: str, peer: int, at_ms: int) -> bool:
        """By the same test that picks the calls whose money is counted."""
        name = Texts.of([line]).data
        country = own_country(name, 0, len(name))
        return bool(price(self._pricing, np.uint64(peer), country, at_ms, 0, -1.0, np.zeros(1, DEAR)[0]))


def _ranges_around(table: BlockTable, peer: int) -> list[Block]:
    """Digits with no `+` count too if they are too many for a national number, as wholesale switches send them."""
    if not table.has_any("range"):
        return []
    number = peer_text(peer) or ""
    if number.isdigit() and len(number) > 10:
        number = "+" + number
    return [block for size in range(2, min(len(number), MAX_DIGITS) + 1) for block in table.of("range", number[:size])]
