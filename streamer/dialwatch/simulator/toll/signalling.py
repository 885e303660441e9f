"""What a switch knows of a call besides its ends: the caller id shown, the source address, and the final response.

A story may have set any of them. The rest are filled in here, with the honest reasons for which they vary.
"""

import numpy as np

from dialwatch.simulator.habits import DAY_S
from dialwatch.simulator.toll.frauds import PBX_ROLES
from dialwatch.simulator.toll.network import EVERYDAY, NOT_FOUND, Operator
from dialwatch_core.calls import IN, OUT

SIGNALLING = ["caller_id", "source_ip", "sip_code"]
ANSWERED = 200
FAILURES = {487: 0.55, 486: 0.2, 480: 0.15, 603: 0.06, NOT_FOUND: 0.03, 503: 0.01}  # of the unanswered calls
DIRECT_NUMBERS = (*PBX_ROLES, "bridge_office")  # half of these lines show the number of the desk that calls
CHANGING_ADDRESS = 0.35  # the share of households whose address changes every few days
ROAMING = 0.1  # the share of households and extensions with a softphone, which is often on another network
FRAUDS_FROM_ELSEWHERE = 0.5  # the share of toll frauds that are placed from the intruder's own address
THROUGH_THE_OWNER = ("wangiri", "hijacked_forward")


def fill_in(network: Operator, calls: np.ndarray) -> None:
    """Incoming calls have neither a caller id of the line's nor its address."""
    outgoing = calls["direction"] == OUT
    for column, usual in (("caller_id", _caller_ids(network, calls)), ("source_ip", _addresses(network, calls))):
        calls[column] = np.where(calls[column], calls[column], usual) * outgoing
    failures = network.rng.choice(list(FAILURES), len(calls), p=list(FAILURES.values()))
    failures[(failures == NOT_FOUND) & ~outgoing] = 480
    calls["sip_code"] = np.where(calls["talk"] > 0, ANSWERED, np.where(calls["sip_code"], calls["sip_code"], failures))


def _caller_ids(network: Operator, calls: np.ndarray) -> np.ndarray:
    rng, lines = network.rng, calls["line"]
    count = len(network.roles)
    _, first_line, account = np.unique(network.account, return_index=True, return_inverse=True)
    shows_the_firm = (network.roles == "extension") & (rng.random(count) < 0.5)[account]
    shown = network.home.fixed.numbers(np.where(shows_the_firm, first_line[account], np.arange(count)))[lines]

    desks = np.isin(network.roles, DIRECT_NUMBERS) * (rng.random(count) < 0.5) * rng.integers(5, 80, count)
    rows = np.flatnonzero(desks[lines])
    blocks = network.home.fixed.random_numbers(rng, count) // 100 * 100
    shown[rows] = blocks[lines[rows]] + rng.integers(desks[lines[rows]])

    rows = np.flatnonzero((network.roles == "trunk")[lines])
    shown[rows] = network.home.ordinary((calls["peer"][rows] * 31 + lines[rows]) % 10**9)  # each has its own callers

    for story in (index for index, story in enumerate(network.stories) if story.kind.endswith("_forward")):
        legs = np.flatnonzero(calls["story"] == story)
        callers = {call["start"] + 1: call["peer"] for call in calls[legs] if call["direction"] == IN}
        shown[legs] = [callers.get(start, own) for start, own in zip(calls["start"][legs], shown[legs], strict=True)]
    return shown


def _addresses(network: Operator, calls: np.ndarray) -> np.ndarray:
    rng, lines = network.rng, calls["line"]
    count = len(network.roles)
    stock = network.addresses(1 << 20)
    changes = (network.roles == "household") & (rng.random(count) < CHANGING_ADDRESS)
    lease_s = np.where(changes, rng.uniform(1, 14, count) * DAY_S, np.inf)
    lease = (calls["start"] // lease_s[lines]).astype(np.int64)
    roams = np.isin(network.roles, ("household", "extension")) & (rng.random(count) < ROAMING)
    away = roams[lines] & (rng.random(len(calls)) < 0.4)
    keys = np.where(away, lines * 7919 + calls["start"] // DAY_S, network.account[lines] + lease * 104_729)
    addresses = stock[keys % len(stock)]

    may = [story.fraud and not story.costless and story.kind not in THROUGH_THE_OWNER for story in network.stories]
    intruders = network.addresses(len(may)) * (np.array(may) & (rng.random(len(may)) < FRAUDS_FROM_ELSEWHERE))
    intruder = np.where(calls["story"] == EVERYDAY, 0, intruders[calls["story"]])
    return np.where(intruder, intruder, addresses)
