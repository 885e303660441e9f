"""Whether one call may be put through. It answers from memory, and whenever it cannot know, the answer is yes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dialwatch.blocks.callbacks import Callbacks
from dialwatch.blocks.pace import Pace
from dialwatch.blocks.table import BlockTable
from dialwatch.settings import Settings
from dialwatch.settings.shared import Shared
from dialwatch.storage.blocks import Block
from dialwatch_core.calls import MAX_DIGITS, OPAQUE, Texts, pack_peers, peer_text
from dialwatch_core.intruders.claims import Claims
from dialwatch_core.intruders.pricer import listed_ranges
from dialwatch_core.intruders.pricing import PRICED, Pricing, price
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.intruders.wholesale import Wholesale
from dialwatch_core.numbers.emergency import emergency_services, may_be_for_help, may_call_back, without_dial_prefixes
from dialwatch_core.numbers.kinds import classify_peer, own_country
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peer, normalise_subscriber, packed_peer
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.policy.policy import EVERY_LINE, Policy

OUTCOMES = ("allowed", "refused", "emergency", "reported", "unchecked")
BREACHES: dict[str | None, str] = {  # what a profile does, in words
    "barred": "bars this destination",
    "destination": "does not allow this destination",
    "hours": "allows no call abroad at this hour",
    "pace": "allows no more calls this minute",
}
REMEMBERED = 10_000  # lines, as the switch spells them
LONGEST_NAME = 1000

# How dialwatch itself shows a caller id that is no number. To read that again could give another.
_AS_SHOWN = re.compile(r"\+0[0-9]*|#[0-9a-f]{16}")
_PLAIN_NUMBER = re.compile(r"\+?[0-9]{9,}")
_MANY_DIGITS = re.compile(r"[0-9]{7}")


class Question(NamedTuple):
    """The numbers are as the switch has them."""

    subscriber: str
    peer: str  # the number that it dials, or the caller
    account: str = ""
    aliases: Sequence[str] = ()  # other names that its records may give the line
    caller_id: str = ""
    incoming: bool = False
    id: str = ""  # by which a call that is asked about twice counts once
    in_progress: bool = False  # it has been let through before, so its hour and its line's pace no longer matter


class Decision(NamedTuple):
    outcome: str  # one of OUTCOMES; only "refused" stops the call
    block: Block | None = None  # that refuses it, or would if it were not report-only
    breach: str | None = None  # or else why its profile does: one of BREACHES


class Gate:
    def __init__(self, settings: Settings) -> None:
        self.table: BlockTable | None = None  # None while the blocks are not known to be up to date
        self.callbacks = Callbacks()
        self.policy = Policy()  # replaced whole, once it is prepared
        self._pace = Pace()
        self._only_reports = settings.actions.report_only
        self._plan = settings.dialect.plan
        self._plan_of_callers = settings.dialect.plan_of_callers
        self._dial_prefixes = settings.dial_prefixes
        self._region = settings.region
        self._never_blocked = {self._packed(number) for number in settings.actions.never_block}
        self._listed_helplines = {"".join(filter(str.isdigit, one))[-7:] for one in settings.actions.never_block}
        self._services = emergency_services(settings.region)
        self._line = lru_cache(REMEMBERED)(partial(normalise_subscriber, self._plan))
        self._own = Shared.of(settings)
        self.use(Tariff.built_in(settings.region))

    def use(self, tariff: Tariff, group: Shared | None = None) -> None:
        """Take up other prices, and the workers' settings, which decide what is high-cost."""
        shared = group or self._own
        prices = tariff.scaled(shared.price_scale).prices
        listed = listed_ranges(shared.listed, self._region)
        self._pricing = Pricing(tariff.plan, prices, listed, Suspects.of({}), Claims.empty(), Wholesale.empty())
        self._listed_prefixes = frozenset(shared.listed)

    def warm(self) -> None:
        """Load the kernels, so that no call waits for that."""
        line = normalise_subscriber(self._plan, "sip:+442079460123@example.org")
        self.is_high_cost(line, self._packed("tel:112"), 0)
        self._may_call_back("112")
        self._may_be_for_help("sip:1234567@example.org", self._packed("+33#1234567"))

    def decide(self, call: Question, at_ms: int) -> Decision:
        names = [self._line(name.strip()[:LONGEST_NAME]) for name in (call.subscriber, *call.aliases)]
        account = call.account.strip()
        if not call.incoming and self._may_call_back(call.peer.strip()):
            self.callbacks.expect((*names, account, self._line(call.caller_id.strip()[:LONGEST_NAME])), at_ms)
        table = self.table
        if table is None:
            return Decision("unchecked")
        breach = self._breach(call, names, account, at_ms) if self.policy and not call.incoming else None
        if breach and self._may_be_for_help(call.peer, self._packed(call.peer.strip())):
            return Decision("emergency")
        decision = self._by_blocks(table, call, names, account, at_ms)
        if breach and decision.outcome != "refused":
            return Decision("reported" if self._only_reports else "refused", None, breach)
        return decision

    def _breach(self, call: Question, names: list[str], account: str, at_ms: int) -> str | None:
        """Of a profile that blocks. Whether the call is for help is left to be asked."""
        policy = self.policy
        line, name = _profile_of(policy, names, account)
        if name is None or not (profile := policy.profiles[name]).blocks:
            return None
        peer = call.peer.strip()
        if profile.restricts_calls:
            packed = self._packed(peer)
            if packed >= OPAQUE and profile.destinations is not None and _MANY_DIGITS.search(peer):
                return "destination"  # it may hide any number
            if (breach := policy.breach(name, line, packed, at_ms)) and not (breach == "hours" and call.in_progress):
                return breach
        if not profile.calls_a_minute or call.in_progress:
            return None
        if not _PLAIN_NUMBER.fullmatch(peer) and self._may_be_for_help(peer, self._packed(peer)):
            return None  # so an extension does not count
        named = call.id and f"{call.id[:LONGEST_NAME]} {peer[:LONGEST_NAME]}"
        return None if self._pace.admits(line, profile.calls_a_minute, at_ms, named) else "pace"

    def _by_blocks(self, table: BlockTable, call: Question, names: list[str], account: str, at_ms: int) -> Decision:
        blocks = list(table.of("account", account))
        for name in names:
            blocks += (*table.of("line", name), *(() if account else table.of("member", name)))
        if not blocks and not table.has_any("range"):  # as for nearly every call, whose peer then needs no look
            return Decision("allowed")

        packed = self._packed(call.peer.strip(), self._plan_of_callers if call.incoming else None)
        if self._may_be_for_help(call.peer, packed):
            return Decision("emergency")
        number = _international(packed)
        blocks = [block for block in (*blocks, *_ranges_around(table, number)) if table.is_live(block, at_ms)]
        if call.incoming:
            blocks = [block for block in blocks if block.callers and number.startswith(block.callers)]
            is_to_help = any(name in self._services or name[-7:] in self._listed_helplines for name in names)
            if blocks and (is_to_help or self.callbacks.are_expected(table, (*names, account), at_ms)):
                return Decision("emergency")
        else:
            blocks = self._barring(blocks, call, names[0], packed, at_ms)
        if not blocks:
            return Decision("allowed")
        block = min(blocks, key=lambda block: (block.report_only, -block.until_ms))
        return Decision("reported" if block.report_only else "refused", block)

    def _barring(self, blocks: list[Block], call: Question, line: str, packed: int, at_ms: int) -> list[Block]:
        """Those that are on an outgoing call."""
        number = _international(packed)
        shown = _spellings(self._plan_of_callers, call.caller_id) if any(block.caller_id for block in blocks) else ()
        blocks = [block for block in blocks if not block.callers and number.startswith(block.destination)]
        blocks = [block for block in blocks if not block.caller_id or block.caller_id in shown]
        if all(block.all_calls for block in blocks) or self.is_high_cost(line, packed, at_ms):
            return blocks
        return [block for block in blocks if block.all_calls]

    def _may_call_back(self, peer: str) -> bool:
        """The operator's own helplines are told by their last digits, which every spelling has."""
        if may_call_back(peer) or peer[-7:] in self._listed_helplines:
            return True
        return bool(self._dial_prefixes) and any(map(may_call_back, without_dial_prefixes(peer, self._dial_prefixes)))

    def _packed(self, peer: str, plan: NumberPlan | None = None) -> int:
        return packed_peer(plan or self._plan, peer)

    def _may_be_for_help(self, peer: str, packed: int) -> bool:
        """In the operator's reading or the region's own, and behind any of the operator's prefixes."""
        readings = [(peer, packed)]
        if (plan := NumberPlan.of(self._region)) is not self._plan:
            texts = (peer, *without_dial_prefixes(peer, self._dial_prefixes))
            readings += [(text, self._packed(text, plan)) for text in texts]
        return any(
            read in self._never_blocked
            or may_be_for_help(text, classify_peer(plan, read), self._region, self._listed_prefixes)
            for text, read in readings
        )

    def is_high_cost(self, line: str, peer: int, at_ms: int) -> bool:
        """By the same test that picks the calls whose money is counted. A name with many digits may hide any number."""
        if peer >= OPAQUE:
            return True
        name = Texts.of([line]).data
        country = own_country(name, 0, len(name))
        return bool(price(self._pricing, np.uint64(peer), country, at_ms, 0, -1.0, False, np.zeros(1, PRICED)[0]))


def _profile_of(policy: Policy, names: list[str], account: str) -> tuple[str, str | None]:
    """Of a line's names, the first that has an entry of its own speaks for it."""
    if len(names) > 1:
        shared = policy.name_for("", account) or policy.lines.get(EVERY_LINE)
        for line in filter(None, names):
            if (name := policy.name_for(line, account)) != shared:
                return line, name
    return names[0], policy.name_for(names[0], account)


def blocked_caller_id(plan: NumberPlan, typed: str) -> str:
    """As a block keeps it: a number in its one spelling, or a name. It is empty if the text has neither."""
    typed, read, packed = _spellings(plan, typed)
    return typed if _AS_SHOWN.fullmatch(typed) else read if packed.startswith("#") else packed


def _spellings(plan: NumberPlan, caller_id: str) -> tuple[str, str, str]:
    """As it came, as the workers read it, and as their alerts show it."""
    given = caller_id.strip()[:LONGEST_NAME]
    read = normalise_peer(plan, given)
    return given, read, peer_text(int(pack_peers(*Texts.of([read]))[0])) or ""


def _international(peer: int) -> str:
    """Digits with no `+` count too if they are too many for a national number, as wholesale switches send them."""
    number = peer_text(peer) or ""
    return "+" + number if number.isdigit() and len(number) > 10 else number


def _ranges_around(table: BlockTable, number: str) -> list[Block]:
    if not table.has_any("range"):
        return []
    return [block for size in range(2, min(len(number), MAX_DIGITS) + 1) for block in table.of("range", number[:size])]
