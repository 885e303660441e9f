"""Frauds that cost the line next to nothing. Times are seconds on the local clock."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dialwatch.simulator.habits import AFTER_HOURS, ALL_HOURS, DAY_S, HOUR_S, OFFICE, SHIFT, WAKING
from dialwatch.simulator.toll.businesses import Business, inbound_centre
from dialwatch.simulator.toll.frauds import PBX_ROLES
from dialwatch.simulator.toll.network import Operator, in_turn
from dialwatch_core.calls import IN

STOLEN_CREDENTIALS = 0.6  # the share of hacked lines used from elsewhere; the rest call through the owner's equipment


def _with_a_past(network: Operator, *roles: str) -> int:
    return int(network.rng.choice(network.least_attacked(network.lines(*roles))))


def _hacked(network: Operator) -> tuple[int, int]:
    """A line, and the address that the intruder uses: 0 for the line's own."""
    line = _with_a_past(network, *(PBX_ROLES if network.chance(0.6) else ("household", "extension")))
    return line, int(network.addresses(1)[0]) * network.chance(STOLEN_CREDENTIALS)


def _new_customer(network: Operator, first_s: float) -> int:
    """It signs up shortly before its first call."""
    return network.new_line("fraudster", max(first_s - network.amount((0.2, 48)) * HOUR_S, network.begin_s))


def _spoofed(network: Operator, peers: np.ndarray) -> np.ndarray:
    """Caller ids: each a neighbour of the number called, or drawn from a large stock."""
    if network.chance(0.5):
        return peers // 10_000 * 10_000 + network.rng.integers(10_000, size=len(peers))
    return network.rng.choice(network.strangers(network.count(network.variant.costless.spoofed_ids)), len(peers))


def robocalls(network: Operator, story: int, new: bool, rotating: bool) -> None:
    """A recording is played to a bought list, or to numbers in sequence, for some hours on one day or several."""
    rng, style = network.rng, network.variant.costless
    first_s = network.onset(SHIFT, 0.1, 0.82)
    line, address = (_new_customer(network, first_s), 0) if new else _hacked(network)
    hours = network.amount(style.robocall_hours)
    a_day = round(hours * network.amount(style.robocalls_an_hour))
    days = np.repeat(np.arange(network.count(style.robocall_days)), a_day)
    count = len(days)
    starts = np.sort(first_s + days * DAY_S + rng.uniform(0, hours * HOUR_S, count))
    in_sequence = network.chance(0.25)
    peers = network.home.mobile.numbers(rng.integers(10**9) + np.arange(count))
    if not in_sequence:
        peers = network.strangers(count, mobiles=rng.uniform(0.3, 1))
    hung_up = network.talks(network.amount(style.robocall_talk_s), network.amount((0.4, 0.9)), count)
    talks = np.where(rng.random(count) < network.amount((0.005, 0.04)), network.talks(150, 1.0, count), hung_up)
    talks *= rng.random(count) >= network.amount(style.robocalls_unanswered)
    shown = _spoofed(network, peers) if rotating else network.strangers(1) * network.chance(0.5)
    invalid = network.amount((0.15, 0.35) if in_sequence else (0.03, 0.2))
    network.add(story, line, starts, talks, peers, caller_id=shown, source_ip=address, invalid=invalid)


def sim_box(network: Operator, story: int, new: bool) -> None:
    """A gateway passes off calls from abroad as the line's own: real talks with strangers, one at a time, for days."""
    rng, style = network.rng, network.variant.costless
    first_s = network.onset(WAKING, 0.1, 0.7)
    line = _new_customer(network, first_s) if new else _with_a_past(network, "household")
    days = network.amount(style.sim_box_days)
    count = round(days * network.amount(style.sim_box_calls_a_day))
    rhythm = WAKING if network.chance(style.sim_boxes_by_day) else ALL_HOURS
    talks = network.talks(network.amount(style.sim_box_talk_s), 1.1, count, network.amount((0.25, 0.55)))
    starts = in_turn(network.times(rhythm, first_s, first_s + days * DAY_S, count), talks, 6)
    called = network.strangers(round(count * network.amount((1.5, 8))), mobiles=rng.uniform(0.8, 1))
    network.add(story, line, starts, talks, rng.choice(called, count), source_ip=network.addresses(1), invalid=0.03)


def toll_free_pumping(network: Operator, story: int) -> None:
    """Silent calls sit in the menus of toll-free numbers, whose holders pay a fee that the caller's carrier shares."""
    rng, style = network.rng, network.variant.costless
    first_s = network.onset(AFTER_HOURS if network.chance(0.6) else ALL_HOURS, 0.1, 0.78)
    line, address = (_new_customer(network, first_s), 0) if network.chance(0.3) else _hacked(network)
    hours = network.amount(style.pumping_hours)
    talk_s = network.amount(style.pumping_talk_s)
    a_day = max(10, round(network.amount(style.pumping_trunks) * hours * HOUR_S / talk_s))
    days = np.repeat(np.arange(network.count(style.pumping_days)), a_day)
    count = len(days)
    starts = first_s + days * DAY_S + rng.uniform(0, hours * HOUR_S, count)
    talks = network.talks(talk_s, network.amount((0.1, 0.8)), count, network.amount((0.03, 0.2)))
    peers = rng.choice(network.home.toll_free.random_numbers(rng, network.count(style.pumped_numbers)), count)
    shown = network.strangers(count) * network.chance(0.5)
    network.add(story, line, starts, talks, peers, caller_id=shown, source_ip=address)


def flood(network: Operator, story: int, on_centre: bool) -> None:
    """A machine rings one line so that nobody else can, from a few numbers or from a new one each time."""
    rng, style = network.rng, network.variant.costless
    if on_centre:
        centres = network.lines("inbound_centre")
        if not (network.joined_s[centres] == network.begin_s).any():
            inbound_centre(Business(network, "inbound_centre", new=False))
        line = _with_a_past(network, "inbound_centre")
    else:
        line = _with_a_past(network, "household")
    first_s = network.onset(OFFICE if on_centre else WAKING, 0.1, 0.82)
    hours = network.amount(style.flood_hours)
    count = round(hours * network.amount(style.centre_flood_an_hour if on_centre else style.home_flood_an_hour))
    unanswered = network.amount((0.1, 0.6) if on_centre else (0.6, 0.95))
    talks = network.talks(network.amount(style.flood_talk_s), 0.6, count, unanswered)
    callers = network.strangers(count) if network.chance(0.65) else network.strangers(network.count((1, 20)))
    peers = callers if len(callers) == count else rng.choice(callers, count)
    network.add(story, line, first_s + rng.uniform(0, hours * HOUR_S, count), talks, peers, IN)


# Each happens about once in four weeks among 1,500 lines: far oftener than in life, so that a month can measure it.
FRAUDS: dict[str, Callable[[Operator, int], None]] = {
    "robocall_hacked": partial(robocalls, new=False, rotating=False),
    "robocall_hacked_rotating": partial(robocalls, new=False, rotating=True),
    "robocall_new": partial(robocalls, new=True, rotating=False),
    "robocall_new_rotating": partial(robocalls, new=True, rotating=True),
    "sim_box_new": partial(sim_box, new=True),
    "sim_box_turned": partial(sim_box, new=False),
    "toll_free_pumping": toll_free_pumping,
    "flood_household": partial(flood, on_centre=False),
    "flood_call_centre": partial(flood, on_centre=True),
}
