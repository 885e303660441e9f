"""The engine of one partition: batches of calls in; scores, alerts, examples and samples out.

It knows no Kafka and no wall clock. The kernel in `hot_path` takes call after call, and the engine follows up each one
that it stops at. With the model frozen, what comes out is a pure function of the records, however they are batched.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from dialwatch_core.agenda import BREACHED, CHECKED, HIGH_SCORE, PATTERN, PAUSED, STORE_FULL, TABLE_FULL, Agenda
from dialwatch_core.attacks.attack import LIKELY, Attack, Involvement
from dialwatch_core.attacks.attribution import Attribution
from dialwatch_core.attacks.blame import rented_numbers
from dialwatch_core.attacks.register import Register
from dialwatch_core.attacks.totals import Kind
from dialwatch_core.calls import CALL, DAY, IN, MINUTE, NEVER_MS, Calls, peer_text
from dialwatch_core.hot_path import SCORED, Triggers, score_calls
from dialwatch_core.in_progress.checks import Schedule
from dialwatch_core.in_progress.follower import Follower
from dialwatch_core.incidents.alerts import Moment, explanation_fields
from dialwatch_core.incidents.allow_list import AllowList
from dialwatch_core.incidents.criteria import Criteria, sweep_minutes
from dialwatch_core.incidents.incident import BREACH, WATCH_CAUSES, Alert, Crossing, Incident, Standing, incident_id
from dialwatch_core.incidents.leeway import Notes
from dialwatch_core.incidents.limits import KINDS
from dialwatch_core.incidents.meter import RiskMeter
from dialwatch_core.incidents.story import WORTH_TELLING
from dialwatch_core.incidents.tracker import IncidentTracker
from dialwatch_core.intruders.claims import EVERY_CALL_OF
from dialwatch_core.intruders.owner import Network
from dialwatch_core.intruders.prototypes import chains_of, starting_prototypes
from dialwatch_core.intruders.screening import BUSY, MONEY, SLOW
from dialwatch_core.intruders.survey import survey
from dialwatch_core.intruders.suspects import Suspects
from dialwatch_core.intruders.wholesale import PASSER_BY, SINCE_MS, TRUNK
from dialwatch_core.joins import same_rows
from dialwatch_core.learning.examples import Example, History
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.onset import Onset
from dialwatch_core.learning.refresh import SAMPLE_ROWS, Sample
from dialwatch_core.model.model import Model
from dialwatch_core.model.scoring import (
    JUDGEMENT,
)
from dialwatch_core.numbers.tariff import Tariff
from dialwatch_core.output import Figures, Output, Snapshot
from dialwatch_core.patterns.prototypes import Run, match
from dialwatch_core.patterns.traits import SIDES, describe_run, side_of
from dialwatch_core.policy.policy import Policy
from dialwatch_core.ranges.sightings import PAST, TAKEN, Sighted, Sightings
from dialwatch_core.windows.channels import ALL_CELLS, CHANNEL_NAMES, WINDOW, calls_in
from dialwatch_core.windows.gaps import close_gaps
from dialwatch_core.windows.hindsight import scratch_store
from dialwatch_core.windows.windows import Windows, subscriber_key

LEAST_FOR_A_PROFILE = 5  # calls of an attack
_NO_CALLS = Calls(np.zeros(0, CALL), np.zeros(0, np.uint8))


class Engine:
    """Counts and scores one partition's calls. `feed` is the way in, and `drain` the way out.

    With its windows, a `snapshot` is all that it needs to go on after a `restore`, and each drain has what changed.
    `on_sample` is called in the middle of a batch, and may replace `model`.
    """

    def __init__(
        self,
        model: Model,
        criteria: Criteria,
        on_sample: Callable[[Sample], None],
        windows: Windows | None = None,
        partition: int = 0,
        partitions: int = 1,
        tariff: Tariff | None = None,
    ) -> None:
        self.criteria = criteria
        self.partition = partition
        self.partitions = partitions
        self.on_sample = on_sample
        self.windows = Windows(model.shape, criteria.horizon(model.shape)) if windows is None else windows
        self._send: Callable[[Sightings], object] | None = None
        self._meter = RiskMeter(self.windows, criteria, tariff or Tariff.built_in(model.shape.region))
        self._attacks = Register(self._meter.pricer)
        self._attribution = Attribution(self._attacks)
        self._incidents = IncidentTracker(self._meter, self._attribution, model, partition, partitions)
        self._in_progress = Follower(self.windows, partition)
        self._meter.pricer.calls_so_far = self._in_progress.calls_so_far
        self._agenda = Agenda(Sighted.empty(), Notes.empty(), np.zeros(1, bool))
        self._names = _NO_CALLS.names  # of the batch that the kernel's sightings point into
        self._sweep_ms = sweep_minutes(model.shape) * MINUTE
        self._sample_ms = criteria.sample_every(model.shape) * MINUTE
        self._cells = np.zeros(ALL_CELLS, np.int32)
        self._judged = np.zeros(1, JUDGEMENT)
        self._scratch = scratch_store(model.shape.window_minutes)
        self._count_what_is_on()

    def _count_what_is_on(self) -> None:
        """With the minute channel alone and money off, that channel is all that is counted and scored."""
        self._cells[:] = 0
        watches_money = self.criteria.watches_money or bool(self.policy)
        self.windows.count_every_channel(self.windows.shape.channels != ("minute",) or watches_money)

    # What it works under

    @property
    def model(self) -> Model:
        return self._incidents.model

    @model.setter
    def model(self, model: Model) -> None:
        self._incidents.model = model

    @property
    def tariff(self) -> Tariff:
        return self._meter.pricer.tariff

    @tariff.setter
    def tariff(self, tariff: Tariff) -> None:
        self._meter.use(tariff)

    @property
    def policy(self) -> Policy:
        return self._meter.profiles.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        """It holds from each line's next call on."""
        if policy is not self.policy:
            self._meter.profiles.use(policy)
            self._meter.use(self.tariff)
            self._incidents.trunks.restore(self._incidents.trunks.lines)  # which drops their headroom
            self._count_what_is_on()

    @property
    def suspects(self) -> Suspects:
        return self._meter.pricer.suspects

    @suspects.setter
    def suspects(self, suspects: Suspects) -> None:
        self._meter.pricer.suspects = suspects

    def send_sightings(self, send: Callable[[Sightings], object]) -> None:
        """It gets the foreign and high-cost calls before the next sweep, and those that are up as they go."""
        self._send = send
        self._incidents.trunks.on_found = self._send_past_of_a_trunk
        self._attacks.on_taken = self._send_taken

    def _send_sighted(self) -> None:
        if self._agenda.sighted.size[0]:
            sightings = self._agenda.sighted.take(self._names, self._in_progress.table.names, self.partition)
            if self._send:
                self._send(sightings)

    def _send_past_of_a_trunk(self, slot: int, calls: np.ndarray) -> None:
        self._send_sighted()
        self._send_retained(slot, calls, TRUNK, PAST)

    def _send_taken(self, slot: int, calls: np.ndarray) -> None:
        """The watch sums the calls of passers-by, but for those that an attack here owns."""
        if self._meter.pricer.sort_of(slot) == PASSER_BY:
            self._send_retained(slot, calls[calls["high_cost"] & ~calls["incoming"]], PASSER_BY, TAKEN)

    def _send_retained(self, slot: int, calls: np.ndarray, sort: int, told_as: int) -> None:
        assert self._send
        account = next((one.totals.account for one in self._attacks.of_line(slot) if one.totals.account), "")
        line = self.windows.store.name(slot)
        self._send(Sightings.retained(calls, line, account, self.partition, self.tariff.prices.scale, sort, told_as))

    # Output and state

    @property
    def has_urgent_output(self) -> bool:
        """Whether an alert, or a crossing that may block a line, waits to be drained."""
        return bool(self._incidents.alerts or self._incidents.crossings)

    def drain(self) -> Output:
        incidents = self._incidents
        busy_lines, followed = self._in_progress.drain()
        attacks, erased = self._attacks.drain()
        output = Output(
            incidents.alerts,
            incidents.crossings,
            incidents.changed,
            attacks,
            erased,
            busy_lines,
            incidents.tally,
            followed,
        )
        incidents.alerts, incidents.crossings, incidents.changed, incidents.tally = [], [], {}, Counter()
        return output

    def snapshot(self) -> Snapshot:
        """It holds the engine's own objects, and no copies."""
        incidents = self._incidents
        held = [incident for incident in incidents.live.values() if incident.state == "held"]
        return Snapshot(
            incidents.state,
            [*incidents.alerted.values(), *held],
            list(self._attacks),
            incidents.allowed,
            self._in_progress.lines(),
        )

    def restore(self, snapshot: Snapshot) -> None:
        self._incidents.restore(snapshot.alerting, snapshot.allowed, snapshot.incidents)
        self._attacks.restore(snapshot.attacks)
        self._in_progress.restore(snapshot.busy_lines)

    def adopt(self, other: Engine) -> None:
        """Take over what another engine has found in the same calls, to show them and to learn from them."""
        self._incidents.alerted |= other._incidents.alerted
        self._incidents.state.has_own_costs = other._incidents.state.has_own_costs
        self._attacks.restore(deepcopy(list(other._attacks)))
        self._incidents.trunks.restore(list(other._incidents.trunks.lines))
        self.suspects = other.suspects

    # Calls

    def feed(
        self,
        calls: Calls,
        after_sweep: Callable[[], bool | None] = lambda: None,
        heard_ms: int | None = None,
        must_pause: Callable[[], bool] = lambda: False,
    ) -> np.ndarray:
        """Count and score each call. Returns a row of SCORED for each; alerts gather until `drain`.

        If `after_sweep` returns True, the remaining calls are not taken, and have no rows. So it is with `must_pause`,
        which is asked after each look at a line.

        A live driver gives `heard_ms`, the time on its own clock, and calls `tick`. Without it, the rows are taken to
        come in order and on time, so that each shows how long the calls in progress have lasted.
        """
        self.windows.pack_idle()
        self._names = calls.names
        keys = calls.keys()
        scored = np.zeros(len(calls), SCORED)
        done = 0
        while done < len(calls):
            before_ms = self.windows.watermark_ms
            trial_days = self.windows.days_on_trial
            taken, has_looked = self._run_kernel(calls[done:], keys[done:], scored[done:], heard_ms or 0)
            done += taken
            now_ms = self.windows.watermark_ms
            if now_ms < before_ms:
                self._incidents.state.go_back(now_ms)
            elif now_ms >= self._next_sweep_ms(before_ms) or self.windows.days_on_trial > trial_days:
                self._send_sighted()
                self._sweep(before_ms)
                if after_sweep():
                    break
            if has_looked and done and must_pause():
                break
        self._send_sighted()
        return scored[:done]

    def tick(self, clock_ms: int, must_pause: Callable[[], bool] = lambda: False) -> None:
        """Let calls in progress go on, up to a time on the driver's clock. It must have fed every record up to then.

        The lines that a pause leaves are due at the next tick.
        """
        while self._in_progress.next_due_ms <= clock_ms:
            _, has_looked = self._run_kernel(_NO_CALLS, np.zeros(0, np.uint64), np.zeros(0, SCORED), tick_ms=clock_ms)
            if has_looked and must_pause():
                break
        self._send_sighted()

    def _next_sweep_ms(self, now_ms: int) -> int:
        return (now_ms // self._sweep_ms + 1) * self._sweep_ms

    def _run_kernel(
        self, calls: Calls, keys: np.ndarray, scored: np.ndarray, heard_ms: int = 0, tick_ms: int = 0
    ) -> tuple[int, bool]:
        """Once, under the model and the thresholds as they are now; and see to what it stopped for.

        Returns how many rows it took, and whether it stopped for a look at a line.
        """
        model, criteria, windows, incidents = self.model, self.criteria, self.windows, self._incidents
        next_sweep_ms = self._next_sweep_ms(windows.watermark_ms)
        triggers = Triggers(
            entry_threshold=float(incidents.quota.entry_threshold),
            release_threshold=float(incidents.quota.release_threshold(next_sweep_ms)),
            novel_beyond=model.novel_beyond(incidents.state.filled_minutes),
            novelty_times=float(model.novelty_times) if model.shape.spans > 1 else 0.0,
            next_sweep_ms=next_sweep_ms,
            money=self._meter.limits,
            least_pattern_odds=float(criteria.least_pattern_odds),
            began_ms=incidents.state.began_ms or NEVER_MS,
        )
        taken, stopped_by, slot = score_calls(
            windows.store,
            self._scratch,
            windows.locality,
            windows.clock,
            model.scorer,
            model.role_scorer,
            self._meter.assessor(model),
            model.matcher,
            triggers,
            self._meter.profiles.table,
            Schedule(heard_ms, tick_ms, criteria.in_progress_minutes * MINUTE, float(criteria.block_over or np.inf)),
            self._agenda,
            self._in_progress.table,
            calls.rows,
            keys,
            calls.names,
            scored,
            self._cells,
            self._judged,
        )
        close_gaps(windows.store)
        scored["model"][:taken] = model.version
        scored["codebook"][:taken] = model.basis == "codebook"
        self._take_up_agenda()
        if stopped_by == STORE_FULL:
            windows.store = windows.store.grown()
        elif stopped_by == TABLE_FULL:
            self._send_sighted()
            self._in_progress.make_room()
        elif stopped_by == CHECKED:
            now_ms, account = self._in_progress.present_of(slot)
            incidents.follow_money(Moment(slot, self._cells, now_ms, account or None), self._meter.left_on(slot))
        elif stopped_by != PAUSED:
            self._follow_up(stopped_by, slot, calls[taken - 1 : taken], scored[taken - 1])
        return taken, stopped_by > PAUSED

    def _take_up_agenda(self) -> None:
        """What the kernel has written down. Sightings wait while there is room, so that they go as one array."""
        state = self._incidents.state
        state.transit = tuple(self._meter.pricer.wholesale.transit.tolist())
        state.has_own_costs |= bool(self._agenda.has_own_costs[0])
        work = self._meter.work
        if owned := int(work.owned_count[0]):
            work.owned_count[0] = 0
            self._attacks.add(work.owned[:owned])
        self._incidents.follow_notes(self._agenda.notes)
        if 2 * self._agenda.sighted.size[0] > len(self._agenda.sighted.rows):
            self._send_sighted()

    def _follow_up(self, stopped_by: int, slot: int, call: Calls, scored: np.void) -> None:
        """Hand the call that stopped the kernel to the tracker, with the counts and the assessment that it left."""
        at_ms = int(scored["at_ms"])
        late_end_ms = int(call.ends[0]) if scored["late_ms"] > self.windows.late_ms else 0
        moment = Moment(slot, self._cells, at_ms, call.accounts()[0] or None, late_end_ms)
        if stopped_by & MONEY:
            assessment = self._meter.left_on(slot)  # before another takes its place
        if stopped_by & PATTERN:
            side = side_of(int(call.rows[0]["direction"]), int(scored["kind"]))
            self._incidents.follow_pattern(moment, Run(side, tuple(self.model.matcher.values.tolist())))
        if stopped_by & MONEY:
            if stopped_by & PATTERN:  # whose claims the kernel has not seen
                assessment = self._meter.assess(self.model, slot, assessment.as_of_ms)
            self._incidents.follow_money(moment, assessment)
        if stopped_by & SLOW:
            self._incidents.follow_slow(moment)
        if stopped_by & HIGH_SCORE:
            self._incidents.follow_score(moment)
        for kind in range(len(KINDS) * (stopped_by >= BREACHED)):
            if stopped_by & BREACHED << kind:
                self._incidents.follow_breach(moment, call.rows[0], kind)
        if stopped_by & BUSY:
            self._incidents.trunks.consider(slot, moment.as_of_ms)

    def _sweep(self, before_ms: int) -> None:
        """The work that is due by event time. However far the watermark has jumped, it is done once."""
        state = self._incidents.state
        now_ms = self.windows.watermark_ms
        state.began_ms = state.began_ms or now_ms
        state.filled_minutes = min((now_ms - state.began_ms) // MINUTE, self.model.shape.window_minutes)
        self._incidents.sweep()
        self.windows.free_silent()
        just_settled = self.settled and not state.settled
        state.settled = self.settled
        if just_settled or self._sample_is_due(before_ms, now_ms):
            self.on_sample(self.sample())

    def _sample_is_due(self, before_ms: int, now_ms: int) -> bool:
        """At each regular interval. Before the first, while the windows fill fast, whenever their age doubles."""
        if now_ms // self._sample_ms > before_ms // self._sample_ms > 0:
            return True
        # Whole sweeps are counted, because `before_ms` may be any moment since the last one.
        first_sweep = self._incidents.state.began_ms // self._sweep_ms
        sweeps_before = max(before_ms // self._sweep_ms - first_sweep, 0)
        sweeps_now = now_ms // self._sweep_ms - first_sweep
        doubled = sweeps_now.bit_length() > sweeps_before.bit_length()
        return doubled and sweeps_before * self._sweep_ms < self._sample_ms

    def move_to(self, at_ms: int) -> None:
        """Say that time has come to `at_ms`. Only a driver that has every call up to then may."""
        while (due_ms := self._in_progress.next_due_ms) <= at_ms:
            self.tick(due_ms)
        self.windows.move_clock(at_ms)
        self._incidents.sweep()

    def sample(self, whole_window: bool = False) -> Sample:
        """Subscribers with a call since about the last sample, or in the whole window."""
        now_ms = self.windows.watermark_ms
        reach_ms = self.model.shape.window_minutes * MINUTE
        if not whole_window:
            reach_ms = min(reach_ms, max(DAY, self._sample_ms))
        most = math.ceil(SAMPLE_ROWS / self.partitions)
        slots, active = self.windows.active(now_ms - reach_ms, salt=-now_ms, most=most)
        keys = self.windows.store.lines["key"][slots]
        attacked = [one.totals.line for one in self._attacks if not one.is_habit and one.totals.last_ms > now_ms - DAY]
        return Sample(
            partition=self.partition,
            keys=keys,
            cells=self.windows.cells(slots),
            at_ms=now_ms,
            active=active,
            attacked=np.intersect1d(keys, np.array(list(map(subscriber_key, attacked)), np.uint64)).tolist(),
            settled=self.settled,
            filled_minutes=self._incidents.state.filled_minutes,
            channels=self.windows.channels,
            network=self._survey(slots, now_ms),
        )

    def _survey(self, slots: np.ndarray, now_ms: int) -> Network:
        """Near misses that verdicts have removed still count. Or the threshold would fall, and spend what they save."""
        store, assessor = self.windows.opened(slots), self._meter.assessor(self.model)
        network = survey(store, slots, assessor, now_ms)
        if self.model.intruders == starting_prototypes():
            return network
        untaught = survey(store, slots, assessor._replace(chains=chains_of(starting_prototypes())), now_ms)
        return replace(network, near_misses=max(network.near_misses, untaught.near_misses))

    @property
    def settled(self) -> bool:
        """Whether the windows have had a day, or their whole length, to fill."""
        filling_ms = min(DAY, self.model.shape.window_minutes * MINUTE)
        return 0 < self._incidents.state.began_ms <= self.windows.watermark_ms - filling_ms

    # Verdicts, and what else people say

    def example(self, label: Label, known_ms: int) -> Example | None:
        """The counts and calls that a verdict describes, if this partition has them.

        A fraud verdict's `at` may be the fraud's start. The counts are then those of a later moment, when it shows.
        """
        shown_ms = None
        slot = self.windows.slot(label.subscriber)
        channels = self.windows.channels
        incident = self._incident_judged(label)
        if incident is not None and incident.cells is not None:
            moment_ms = incident.at_ms
            cells = incident.cells
            channels = incident.channels
            shown_ms = incident.late_end_ms or None
        elif slot is None or (label.alert and label.at is None):
            return None
        elif label.at is None:
            moment_ms = known_ms
            cells = self.windows.cells([slot])[0]
        elif label.at >= self.windows.now_ms(slot) - self.windows.horizon_minutes * MINUTE:
            moment_ms = label.at
            if label.may_be_a_start:
                shown_ms = Onset(self.windows, slot, label.at).shows_at_ms(known_ms)
            cells = self.windows.cells_at(label.subscriber, shown_ms or label.at)
        else:
            return None
        if incident is None and not calls_in(cells, WINDOW):
            return None
        key = subscriber_key(label.subscriber)
        example = Example(key, moment_ms, label.fraud, known_ms, cells, channels=channels, shown_ms=shown_ms)
        if slot is not None:
            self._add_attack(example, slot, self._attacks_judged(slot, label, moment_ms), bool(label.alert))
            example.history = History.of(self.windows, slot, example.counted_ms)
        if incident is not None:
            example.evidence = incident.evidence
            example.alerted_for_money |= incident.follows_an_attack or incident.cause in (*WATCH_CAUSES, BREACH)
            example.has_a_profile &= not (label.fraud and incident.cause == BREACH)  # one call shows in no count
        elif slot is not None:
            example.evidence = self._meter.evidence(self._meter.assess(self.model, slot, example.counted_ms))
        return example

    def _add_attack(self, example: Example, slot: int, attacks: list[Attack], is_on_an_alert: bool) -> None:
        """An alert comes at a fraud's first calls. So it is learned as of the last that is known of its attack."""
        attack = max(attacks, key=lambda one: one.totals.total.calls, default=None)
        example.alerted_for_money = bool(attack and attack.totals.incidents)
        moments = {example.counted_ms: example.cells}
        if attack and attack.is_on_a_trunk:  # whose counts are everybody else's too
            example.has_a_profile &= not example.fraud
        elif attack and is_on_an_alert:
            totals = attack.totals
            last_ms = min(totals.last_ms, example.known_ms)
            if last_ms > max(example.counted_ms, self.windows.now_ms(slot) - self.windows.horizon_minutes * MINUTE):
                moments[last_ms] = self.windows.cells_at(totals.line, last_ms)
            if example.fraud:
                example.has_a_profile = totals.total.calls - totals.incoming * attack.is_wangiri >= LEAST_FOR_A_PROFILE
            if example.fraud and last_ms in moments:
                example.shown_ms, example.cells, example.channels = last_ms, moments[last_ms], self.windows.channels
        if self.model.patterns and self.windows.channels == CHANNEL_NAMES and (attack is None or attack.is_costless):
            sides = [EVERY_CALL_OF.index(attack.claims[0].scope)] if attack and attack.claims else range(len(SIDES))
            for at_ms, cells in moments.items():
                if runs := [run for side in sides if (run := self._run(slot, side, cells, at_ms))]:
                    example.runs += (max(runs, key=lambda run: match(self.model.matcher, run).log_odds),)

    def _run(self, slot: int, side: int, cells: np.ndarray, as_of_ms: int) -> Run | None:
        matcher = self.model.matcher
        began_ms = self._incidents.state.began_ms or NEVER_MS
        store = self.windows.opened([slot])
        if describe_run(
            store, slot, self.tariff.plan, side, cells, as_of_ms, began_ms, matcher.places, matcher.ids, matcher.values
        ):
            return Run(side, tuple(matcher.values.tolist()))
        return None

    def take_verdict(self, label: Label, moment_ms: int) -> list[str]:
        """Judge the line's attack at that moment. Returns the international numbers that its intruder seems to rent.

        A fraud that no alert found has no attack yet. One is made of the calls that an intruder would have made.
        """
        if (slot := self.windows.slot(label.subscriber)) is None:
            return []
        attacks = self._attacks_judged(slot, label, moment_ms)
        if label.fraud and not attacks:
            attacks = self._attack_at(slot, moment_ms)
        self._attribution.judge(attacks, None if label.withdrawn else label.fraud)
        calls = self._meter.pricer.costly_calls(slot)
        own = (
            np.isin(self._attacks.ranks_of(calls), [one.rank for one in attacks if not one.is_costless])
            & ~calls["incoming"]
        )
        numbers = map(peer_text, rented_numbers(calls[own], self._meter.pricer.scale).tolist())
        return sorted(number for number in numbers if number and number.startswith("+"))

    def _attacks_judged(self, slot: int, label: Label, moment_ms: int) -> list[Attack]:
        attacks = self._attacks.of_line(slot)
        if incident := self._incident_judged(label):
            if named := [attack for attack in attacks if incident.id in attack.totals.incidents]:
                return named
            if not label.fraud:  # to call a score normal says nothing of an attack
                return []
        then = [
            one for one in attacks if one.totals.first_ms - DAY * label.fraud <= moment_ms < one.totals.last_ms + DAY
        ]
        return then[-1:]

    def _attack_at(self, slot: int, moment_ms: int) -> list[Attack]:
        attack = None
        for as_of_ms in (moment_ms, min(moment_ms + DAY - MINUTE, self.windows.now_ms(slot))):
            assessment = self._meter.assess(self.model, slot, as_of_ms)
            if assessment.risk["probability"] > (WORTH_TELLING if as_of_ms == moment_ms else LIKELY):
                attack = attack or self._attribution.begin(slot, "", moment_ms)
                self._attribution.blame(slot, attack, assessment.calls[assessment.blamed], as_of_ms, 1.0)
        return [attack] if attack else []

    def judge(self, attacks: Iterable[str], fraud: bool | None) -> None:
        """By their ids, of which those of other partitions are passed over. None takes a verdict back."""
        self._attribution.judge(filter(None, map(self._attacks.get, attacks)), fraud)

    def give_back(self, kind: Kind, name: str) -> None:
        """An account or a prefix has been called honest, and so have the calls that only its incidents are about."""

        def is_named(of_kind: Kind, other: str) -> bool:
            return of_kind == kind and (other == name or (kind == "range" and other.startswith(name)))

        attacks = [one for one in self._attacks if one.totals.incidents and not one.verdict]
        self._attribution.judge(
            [one for one in attacks if all(is_named(*of) for of in one.totals.incidents.values())], False
        )

    def allow(self, name: str, until_ms: int, habits_only: bool = True) -> None:
        """Put a line or an account on the allow-list until then. 0 takes it off."""
        self._incidents.allow(name, until_ms, habits_only)
        if until_ms:
            self.give_back("account", name)

    def involve(self, word: Involvement) -> None:
        self._attribution.involve(word)

    def pass_on(self, alert: Alert) -> None:
        """Raise an alert on a trunk that is here, or on an account whose worst line is."""
        busy = self._in_progress.line(alert["subscriber"])
        self._incidents.pass_on(alert, len(busy.calls) if busy else 0)

    def pass_on_crossing(self, crossing: Crossing) -> None:
        """Of an account whose worst line is here."""
        if not self.allowed.allows_everything(crossing.account, crossing.at_ms):
            self._incidents.crossings.append(crossing)

    def _incident_judged(self, label: Label) -> Incident | None:
        """The alert that a verdict names, by its id or by its exact time."""
        ids = [label.alert or ""]
        if label.at:
            ids += [incident_id(label.subscriber, label.at), incident_id(label.subscriber, label.at, "audit")]
        for candidate in ids:
            incident = self._incidents.alerted.get(candidate)
            if incident and incident.subscriber == label.subscriber and incident.cells is not None:
                return incident
        return None

    def forget(self, key: int) -> bool:
        """Erase a subscriber, and say whether it had a window here."""
        self._incidents.forget(key)
        self._attacks.forget(key)
        self._in_progress.forget(key)
        before = len(self.windows)
        self.windows.forget(key)
        return len(self.windows) < before

    # Questions

    @property
    def allowed(self) -> AllowList:
        return self._incidents.allowed

    @property
    def is_money(self) -> bool:
        """Whether amounts are, or else they are relative units."""
        return self.tariff.is_money or self._incidents.state.has_own_costs

    @property
    def transit_since_ms(self) -> int:
        """Since when its lines have mostly been the callers of a wholesale route, or 0."""
        return int(self._incidents.state.transit[SINCE_MS])

    @property
    def least_at_stake(self) -> float:
        return self._meter.limits.at_stake

    def is_a_trunk(self, line: str) -> bool:
        return line in self._incidents.trunks

    def has_raised(self, alert: str | None) -> bool:
        return alert in self._incidents.alerted

    def held(self) -> list[Standing]:
        return self._incidents.held()

    def figures(self) -> Figures:
        live = self._incidents.live.values()
        at_risk = {state: [one.at_risk for one in live if one.state == state] for state in ("open", "held")}
        return Figures(at_risk, len(self._in_progress), self._incidents.quota.threshold)

    def explain(self, subscriber: str) -> dict[str, Any] | None:
        if (slot := self.windows.slot(subscriber)) is None:
            return None
        cells, at_ms = self.windows.current(subscriber)
        if busy := self._in_progress.line(subscriber):
            at_ms = max(at_ms, busy.now_ms)
        incident = self._incidents.live.get(slot)
        assessment = self._meter.assess(self.model, slot, at_ms)
        recent = [one for one in self._attacks.of_line(slot) if one.totals.up or one.totals.last_ms > at_ms - DAY]
        story = self._incidents.story(
            slot, assessment, next((one for one in recent[::-1] if one.verdict != "normal"), None)
        )
        return {
            "subscriber": subscriber,
            "at": at_ms,
            "incident": incident and {"id": incident.id, "state": incident.state},
            **explanation_fields(story, self.model, self.windows, Moment(slot, cells, at_ms)),
        }

    def costly_calls(self, slot: int, as_of_ms: int) -> tuple[np.ndarray, list[Attack | None]]:
        """Rows of PRICED, and each one's attack. A posterior is of the 24 hours up to then, or else its attack's."""
        calls = self._attacks.calls_of(slot)
        by_rank = {attack.rank: attack for attack in self._attacks.of_line(slot)}
        ranks = self._attacks.ranks_of(calls)
        assessed = self._meter.assess(self.model, slot, as_of_ms).calls
        found, places = same_rows((calls["peer"], calls["start_ms"]), (assessed["peer"], assessed["start_ms"]))
        chances = np.zeros(len(calls))
        chances[found] = assessed["posterior"][places]
        for rank, attack in by_rank.items():
            if attack.verdict != "normal":
                np.maximum(chances, attack.totals.probability, out=chances, where=ranks == rank)
        calls["posterior"] = chances
        return calls, list(map(by_rank.get, ranks.tolist()))

    def owners(self, subscriber: str) -> tuple[Calls, list[str]]:
        """A line's retained calls, and the id of the attack that owns each, or else empty text."""
        slot = self.windows.admit(subscriber)
        calls = self.windows.calls_of(slot)
        costly, attacks = self.costly_calls(slot, self.windows.now_ms(slot))
        rows = costly[["peer", "start_ms", "end_ms", "incoming"]].tolist()
        ids = {row: attack.id for row, attack in zip(rows, attacks, strict=True) if attack}
        columns = (calls.rows["peer"], calls.rows["start_ms"], calls.ends, calls.rows["direction"] == IN)
        return calls, [ids.get(row, "") for row in zip(*(column.tolist() for column in columns), strict=True)]
