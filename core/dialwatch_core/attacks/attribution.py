"""Deciding which attack some calls belong to: one that their line has already, or a new one.

Calls go on with the attack that owns most of them, or else with the line's latest. They begin a new one in two cases:

- A raid came and went, and a day has passed with no call. This is the *second raid*, even to the same numbers.
- The attack is a state that has lasted, such as a trunk that is always over a ceiling, and these calls are unlike it
  in their destinations, or a surge. This is a *breakout*, and needs real money.

All arrays of calls are rows of PRICED.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from dialwatch_core.attacks.attack import LIKELY, LONG_WEEKEND_MS, Attack, Claim, Involvement, busiest_day
from dialwatch_core.attacks.blame import A_CROWD, FEW_NUMBERS, Blame, among, claimable, money_of, owners
from dialwatch_core.attacks.costless import Stretches
from dialwatch_core.attacks.register import Register
from dialwatch_core.attacks.totals import Kind, Sum
from dialwatch_core.calls import DAY, HOUR, MINUTE
from dialwatch_core.intruders.claims import BOTH_WAYS, EVERY_CALL_OF, HIGH_COST_ONLY, LINGERS_MS, OUTGOING
from dialwatch_core.intruders.habits import REAL_MONEY, SURGE_CALLS, TRUNK_CALLS
from dialwatch_core.numbers.prefixes import destination_of, packed_destination, packed_ranges
from dialwatch_core.windows.store import NONE

RAID_MS = 3 * HOUR  # of talk within a day, at which an attack is a raid and not a trickle
BREAKOUT_SHARE = 0.5  # of a lasting attack's busiest day, that new destinations must cost
SHARED_PART = 0.25  # of an attack's cost, that must be on a range's destination for the two to be one case
SHARED_SIGN = 0.9  # the chance of fraud that is put on a ring, a wangiri or an attack on an account
TIMES_THE_EXCUSED = 5  # calls in a day, at which a pattern that was judged normal is news again
BUSY_CALLS = 2000  # costly ones, above which a line's claims are looked at only now and then
BUSY_PAUSE_MS = 10 * MINUTE


class Attribution:
    def __init__(self, register: Register) -> None:
        self.register = register
        self.pricer = register.pricer

    def lingering(self, slot: int, now_ms: int) -> list[Attack]:
        for attack in self.register.of_line(slot):
            self.register.settle(attack)
        return [attack for attack in self.register.of_line(slot) if attack.lingers_at(now_ms)]

    def going_on(self, slot: int, blamed: np.ndarray, now_ms: int) -> Attack | None:
        """The attack that these calls would go on with. With no calls, it is the line's latest state."""
        attacks = self.lingering(slot, now_ms)
        ranks = self.register.ranks_of(blamed)
        money = {attack.rank: money_of(blamed)[ranks == attack.rank].sum() for attack in attacks}
        where = packed_destination(int(blamed["peer"][money_of(blamed).argmax()])) if blamed["abroad"].any() else -1

        def may_go_on(attack: Attack) -> bool:
            """A wangiri, or what only a range or an account has found, is about those calls and takes in no others."""
            is_open = (attack.is_its_lines or where in attack.destinations()) and not attack.is_wangiri
            is_open &= not attack.is_costless and not attack.is_on_a_trunk
            return is_open or money[attack.rank] >= SHARED_PART * money_of(blamed).sum()

        def fit(attack: Attack) -> tuple[bool, float, int, int]:
            """A raid comes before the lasting state that it broke out of."""
            is_there = attack.totals.last_ms > now_ms - DAY and where in attack.destinations()
            is_a_raid = not attack.is_habit and bool(money[attack.rank] or is_there)
            return is_a_raid, money[attack.rank], attack.totals.last_ms, attack.rank

        return max(filter(may_go_on, attacks), key=fit, default=None)

    def is_over(self, attack: Attack, blamed: np.ndarray) -> bool:
        """Whether it had ended before these calls. A trickle pauses for days, and a fraud in office hours for two."""
        if attack.is_habit or attack.is_costless or not len(blamed):
            return False
        onset_ms = int(blamed["start_ms"].min())
        if (pause_ms := attack.pause_before(onset_ms)) < DAY:
            return False
        talk = {start_ms: float(amount.ms) for start_ms, amount in attack.totals.hours.items()}
        was_heavy = busiest_day(talk, onset_ms - DAY) >= RAID_MS
        was_real = busiest_day(attack.hours(onset_ms), onset_ms - DAY) >= REAL_MONEY * self.pricer.scale
        if attack.verdict == "fraud" and was_real:
            return True
        if attack.is_chronic(onset_ms):
            return was_heavy and was_real and pause_ms >= LONG_WEEKEND_MS
        return was_real and (was_heavy or pause_ms >= LONG_WEEKEND_MS)

    def breakout(self, attack: Attack, blamed: np.ndarray, now_ms: int, least: float) -> np.ndarray:
        """Those of the calls that are unlike a lasting attack, if they put at least so much at risk."""
        if not attack.is_a_state:
            least = max(least, BREAKOUT_SHARE * busiest_day(attack.hours(now_ms), now_ms - DAY))
            blamed = blamed[self._are_newcomers(attack, blamed, now_ms)]
            if len(blamed) < SURGE_CALLS:  # a trickle, too, moves from one destination to the next
                return blamed[:0]
        return blamed if blamed["posterior"] @ blamed["cost"] >= least else blamed[:0]

    def _are_newcomers(self, attack: Attack, calls: np.ndarray, now_ms: int) -> np.ndarray:
        """Whether each goes to a destination where the attack had no claim a day ago."""
        old = attack.destinations(now_ms - DAY - HOUR)
        return np.array([packed_destination(peer) not in old for peer in calls["peer"].tolist()], bool)

    def begin(self, slot: int, account: str, now_ms: int) -> Attack:
        attack = self.register.begin(slot, account, now_ms)
        attack.had_no_past = self.pricer.began_ms(slot) > now_ms - DAY
        return attack

    def end(self, slot: int, attack: Attack, at_ms: int) -> None:
        attack.until_ms = min(attack.until_ms, at_ms)
        attack.lingers = False
        self.register.note_change(attack)
        self.register.apply(slot)

    def blame(self, slot: int, attack: Attack, blamed: np.ndarray, now_ms: int, chance: float) -> None:
        """Give the attack these calls, and the others that fit. `chance` is that they are a fraud."""
        if attack.is_costless or attack.is_on_a_trunk:
            return
        attack.totals.probability = max(attack.totals.probability, chance)
        self.register.note_change(attack)
        wanted = claimable(blamed) & (self.register.ranks_of(blamed) != attack.rank)
        is_due = not attack.had_no_past if attack.is_a_catch_all else wanted.any() or not attack.claims
        if is_due and now_ms >= attack.examine_ms:
            calls = self.pricer.costly_calls(slot)
            if attack.is_a_catch_all:  # which now gives up what is not blamed
                calls["claim"][self.register.ranks_of(calls) == attack.rank] = NONE
            elif not attack.claims:  # it may have broken out of another
                calls["claim"][among(calls, blamed)] = NONE
            calls = self._without_other_attacks(attack, calls)
            blame = self._blame_of(slot, attack, calls)
            blame.add(among(calls, blamed))
            if len(calls) > BUSY_CALLS and attack.claims:
                attack.examine_ms = now_ms + BUSY_PAUSE_MS
            if attack.is_a_catch_all and blame.claims:
                attack.alerted_cost = None  # its alert told of other calls
            attack.claims = blame.claims or attack.claims
        self._prolong(attack, int(blamed["end_ms"].max(initial=0)), now_ms)
        self.register.apply(slot)

    def catch_all(self, slot: int, attack: Attack, since_ms: int, now_ms: int) -> None:
        attack.claims = [Claim(0, HIGH_COST_ONLY, since_ms)]
        self._prolong(attack, now_ms, now_ms)
        self.register.apply(slot)

    def keep_up(self, slot: int, attack: Attack, now_ms: int) -> bool:
        """With time, an attack that was there from the start becomes a habit. Returns whether it just has."""
        has_changed = attack.is_habit != attack.should_be_a_habit(now_ms, self.pricer.scale)
        if has_changed:
            if attack.had_no_past and attack.totals.total.calls >= TRUNK_CALLS:
                attack.claims = [Claim(0, HIGH_COST_ONLY, attack.totals.first_ms)]
            self._prolong(attack, 0, now_ms)
            self.register.apply(slot)
        return has_changed

    def follow_pattern(
        self, slot: int, account: str, pattern: str, side: int, chance: float, now_ms: int
    ) -> Attack | None:
        """Give the calls of a pattern to an attack. There is none if the like was judged normal, and has not grown."""
        earlier = [
            one for one in self.register.of_line(slot) if one.claims and one.claims[0].scope == EVERY_CALL_OF[side]
        ]
        attack = earlier[-1] if earlier else None
        if attack and attack.verdict == "normal":
            calls = {start_ms: float(amount.calls) for start_ms, amount in attack.totals.hours.items()}
            recent = self.pricer.costly_calls(slot, now_ms - DAY, every=True)
            if (recent["scopes"] >> EVERY_CALL_OF[side] & 1).sum() < TIMES_THE_EXCUSED * busiest_day(
                calls, attack.until_ms
            ):
                return None
            attack = None
        elif attack and attack.has_stopped(now_ms):
            attack = None
        if attack is None:
            attack = self.begin(slot, account, now_ms)
            attack.totals.pattern = pattern
            attack.totals.unit = self.pricer.scale
        attack.totals.probability = max(attack.totals.probability, chance)
        self.register.note_change(attack)
        Stretches(self.register, slot, attack, side).extend(now_ms)
        return attack if attack.claims else None

    def sweep(self) -> None:
        """Bring the claims and the counts of the costless attacks up to date."""
        for attack in self.register.costless_going_on():
            if (slot := self.pricer.windows.slot(attack.totals.line)) is not None:
                side = EVERY_CALL_OF.index(attack.claims[-1].scope)
                Stretches(self.register, slot, attack, side).follow(self.pricer.windows.now_ms(slot))
                self.register.recount(attack)

    def link(self, attack: Attack, incident: str, kind: Kind, name: str, alerted_ms: int = 0) -> None:
        """`alerted_ms` is 0 for an incident that is held."""
        attack.totals.incidents[incident] = (kind, name)
        if alerted_ms and attack.alerted_ms > alerted_ms:
            self.register.date_alert(attack, alerted_ms)
        attack.alerted_ms = attack.alerted_ms or alerted_ms
        self.register.note_change(attack)

    def involve(self, word: Involvement) -> None:
        if (slot := self.pricer.windows.slot(word.line)) is None:
            return
        if word.claims:
            self._claim_on_a_trunk(slot, word)
            return
        calls = self.pricer.costly_calls(slot)
        fits = (calls["end_ms"] >= word.since_ms) & (~calls["incoming"] | (word.scope == BOTH_WAYS))
        prefix = int(packed_ranges(np.array([word.peer], np.uint64))[0])
        fits &= calls["high_cost"] if word.scope == HIGH_COST_ONLY else _in_range(calls["peer"], prefix)
        fits &= ~calls["is_excused"]
        is_new = self.pricer.began_ms(slot) > word.since_ms - DAY
        if not fits.any() or (word.scope != HIGH_COST_ONLY and _calls_there_anyway(calls, fits, prefix, is_new)):
            return
        if word.scope == OUTGOING and word.name == destination_of(word.name) and _calls_everywhere(calls, fits):
            return
        attack = self._involved(slot, word, calls[fits])
        if attack is None:
            return
        self.link(attack, word.incident, word.kind, word.name, word.alerted_ms)
        if attack.is_costless:
            return
        attack.totals.account = attack.totals.account or word.account
        first_ms = int(calls["end_ms"][fits].min())
        if word.scope == HIGH_COST_ONLY:
            if not attack.claims:
                attack.totals.probability = LIKELY
                self.catch_all(slot, attack, first_ms, word.at_ms)
            return
        attack.totals.probability = max(attack.totals.probability, SHARED_SIGN)
        calls["claim"][fits] = NONE
        others = self._without_other_attacks(attack, calls)
        blame = self._blame_of(slot, attack, others)
        if word.scope == OUTGOING:
            blame.add(among(others, calls[fits]))
        blame.claim(prefix, word.scope, first_ms)
        attack.claims = blame.claims
        self._prolong(attack, int(calls["end_ms"][fits].max()), word.at_ms)
        self.register.apply(slot)

    def _claim_on_a_trunk(self, slot: int, word: Involvement) -> None:
        attacks = self.register.of_line(slot)
        attack = next((one for one in attacks if one.totals.incidents.keys() & {word.incident, word.follows}), None)
        if attack and attack.verdict == "normal":
            if word.incident in attack.totals.incidents:
                return
            attack = None
        if attack is None:
            attack = self.register.begin(slot, word.account, word.at_ms)
            attack.is_on_a_trunk = True
        self.link(attack, word.incident, word.kind, word.name, word.alerted_ms)
        attack.totals.probability = max(attack.totals.probability, chance_of(word.claims))
        attack.claims = list(word.claims)
        self._prolong(attack, word.at_ms, word.at_ms)
        self.register.apply(slot)

    def _involved(self, slot: int, word: Involvement, calls: np.ndarray) -> Attack | None:
        """The attack that has these calls already, one that they go on with, or a new one."""
        attack = self.going_on(slot, calls, word.at_ms)
        if word.kind == "account":
            attack = next(
                (one for one in self.lingering(slot, word.at_ms) if word.incident in one.totals.incidents), attack
            )
            if (
                attack
                and word.incident in attack.totals.incidents
                and word.scope != HIGH_COST_ONLY
                and not attack.is_a_state
            ):
                return attack
        has_some = attack is not None and bool((self.register.ranks_of(calls) == attack.rank).any())
        if attack and word.scope == HIGH_COST_ONLY and has_some:
            # A ceiling that has long been reached takes in no raid.
            return attack if attack.is_habit or word.at_ms < word.alerted_ms + HOUR else None
        if has_some and word.name == destination_of(word.name) and not calls["abroad"].any():
            return None  # frauds that share only the home country are not one attack
        if attack and has_some and word.kind == "range" and _is_its_own_matter(attack, word):
            return None
        if attack and word.scope != HIGH_COST_ONLY:
            names = set(self.pricer.names_of(slot, calls["peer"]))
            is_a_state = attack.is_a_state and attack.is_lasting(word.at_ms, self.pricer.scale)
            totals = attack.totals
            there = [sums.get(name, Sum()).cost for sums in (totals.destinations, totals.up) for name in names]
            belongs = has_some and sum(there) >= SHARED_PART * (totals.total.cost + totals.in_progress.cost)
            if totals.first_ms > word.at_ms - DAY and word.scope == OUTGOING:
                belongs |= has_some or (word.kind == "account" and not attack.is_habit)
            if self.is_over(attack, calls):
                self.end(slot, attack, int(calls["end_ms"].min()) - 1)
            elif belongs and not is_a_state:
                return attack
        return self.begin(slot, word.account, word.at_ms)

    def judge(self, attacks: Iterable[Attack], fraud: bool | None) -> None:
        """`normal` gives the calls back to the owner, and ends the attack. None takes a verdict back."""
        for attack in attacks:
            slot = self.pricer.windows.admit(attack.totals.line)
            now_ms = self.pricer.windows.now_ms(slot)
            if fraud is False:
                attack.until_ms = min(attack.until_ms, now_ms)
                attack.lingers = False
            elif attack.verdict == "normal" and attack is self.register.of_line(slot)[-1]:
                attack.until_ms = attack.totals.last_ms + LINGERS_MS
                attack.lingers = True
            attack.verdict = "" if fraud is None else "fraud" if fraud else "normal"
            self._prolong(attack, 0, now_ms)
            self.register.apply(slot)

    def _without_other_attacks(self, attack: Attack, calls: np.ndarray) -> np.ndarray:
        """Or a second raid's claims would reach back over the first."""
        return calls[owners(calls) | (self.register.ranks_of(calls) == attack.rank)]

    def _blame_of(self, slot: int, attack: Attack, calls: np.ndarray) -> Blame:
        return Blame(attack.claims, attack.totals.total.cost, calls, self.pricer.began_ms(slot), self.pricer.scale)

    def _prolong(self, attack: Attack, last_ms: int, now_ms: int) -> None:
        if attack.lingers:
            attack.until_ms = max(attack.until_ms, last_ms + LINGERS_MS)
        attack.is_habit = attack.should_be_a_habit(now_ms, self.pricer.scale)
        self.register.note_change(attack)


def chance_of(claims: Iterable[Claim]) -> float:
    """Of a fraud on a trunk. All the calls to a destination may as well be a route that has moved."""
    is_narrow = any(claim.caller or claim.scope == OUTGOING for claim in claims)
    return SHARED_SIGN if is_narrow else LIKELY


def _calls_there_anyway(calls: np.ndarray, some: np.ndarray, prefix: int, is_new: bool) -> bool:
    """Whether the owner calls their range too, or so many numbers in their destination as to come upon any range.

    A line that is new has no past to tell its owner's calls by, so all count.
    """
    there = (calls["destination"] == calls["destination"][some][0]) & ~calls["incoming"]
    if len(np.unique(packed_ranges(calls["peer"][there & ~some]))) > A_CROWD // 2:
        return True
    if is_new:
        return len(np.unique(calls["peer"][there & ~some])) > FEW_NUMBERS
    earlier = np.unique(calls["peer"][there & owners(calls) & (calls["end_ms"] < calls["end_ms"][some].min())])
    return len(earlier) > FEW_NUMBERS and bool(_in_range(earlier, prefix).any())


def _is_its_own_matter(attack: Attack, word: Involvement) -> bool:
    """Whether an attack was going on well before a range's incident, and only brushes that range.

    Frauds rent numbers from the same few sellers. Were it joined, it would chain one ring to the next for weeks.
    """
    totals = attack.totals
    if attack.is_a_state and attack.found_ms < word.at_ms - DAY:  # a ring is then found beneath it
        return False
    in_range = sum(calls for prefix, calls in totals.ranges.items() if prefix.startswith(word.name))
    is_earlier = totals.first_ms < word.alerted_ms - DAY and word.incident not in totals.incidents
    return is_earlier and attack.is_its_lines and in_range < SHARED_PART * totals.total.calls


def _calls_everywhere(calls: np.ndarray, some: np.ndarray) -> bool:
    """Whether the line calls so many numbers in other destinations that it would come upon any, as a call shop does."""
    elsewhere = calls[(calls["destination"] != calls["destination"][some][0]) & ~calls["incoming"] & calls["abroad"]]
    return len(np.unique(elsewhere["peer"])) > A_CROWD // 2 and len(np.unique(elsewhere["destination"])) > 2


def _in_range(peers: np.ndarray, prefix: int) -> np.ndarray:
    return packed_ranges(peers) == np.uint64(prefix)
