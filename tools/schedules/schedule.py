"""One seed's schedule: a few dozen records, the faults that fall among them, and then calm until all is done."""

from __future__ import annotations

import json
import random
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from dialwatch.storage.envelope import pack
from dialwatch.storage.schema import Command
from tools.schedules import checker, clients
from tools.schedules.scheduler import EPOCH_SECONDS, Killed
from tools.schedules.world import Event, World, simulated

STORM_SECONDS = 3.0
BURSTS = 3
CALM_SECONDS = 30.0  # at most
FIRST_CALL_SECONDS = EPOCH_SECONDS - 10 * 86_400  # long ago, so that the calls are a backlog
LINES = [str(200 + number) for number in range(6)]
RAID = {"peer": "+88213000000", "cost": checker.RAID_COST}
BLOWS = ("kill", "stop", "join", "freeze", "stand_in", "expel", "rebalance", "compact")


class Outcome(NamedTuple):
    problems: list[str]
    faults: Counter[str]
    events: list[Event]


def run(seed: int) -> Outcome:
    rng = random.Random(seed)
    with simulated(seed, partitions=rng.choice([1, 2, 2]), rekey=rng.random() < 0.2) as world:
        for _ in range(rng.choice([1, 1, 2])):
            world.start()
        raided = _plan_records(world, rng)
        for _ in range(rng.randint(1, 3)):
            world.scheduler.later(rng.uniform(0.3, STORM_SECONDS), partial(_strike, world, rng.choice(BLOWS)))
        for fault in rng.sample(clients.FAULTS, rng.randint(0, 3)):
            world.kafka.chances[fault] = 0.04 if fault in ("no_leader", "hang") else 0.1
        world.scheduler.sleep(STORM_SECONDS)
        world.kafka.chances.clear()
        world.scheduler.sleep(max(0, *(one.process.frozen_until - world.scheduler.now for one in world.workers)))
        _send_last_calls(world, raided)
        return Outcome(settle(world), world.kafka.dealt, world.events)


def settle(world: World, seconds: float = CALM_SECONDS) -> list[str]:
    """Run until the checker is content. Returns what is still wrong."""

    def problems() -> Iterator[str]:
        yield from _crashes(world)
        yield from checker.problems(world.broker, world.settings.shape.window_minutes)

    return [] if world.until(lambda: next(problems(), None) is None, seconds) else list(problems())


def call(line: str, start: int, duration: int = 90, **others: object) -> bytes:
    return json.dumps({"subscriber": line, "start": start, "duration": duration, **others}).encode()


def label(line: str, at: int, is_fraud: bool = False) -> bytes:
    return json.dumps({"subscriber": line, "label": "fraud" if is_fraud else "normal", "at": at}).encode()


def _crashes(world: World) -> list[str]:
    errors = [one.ended.exception() for one in world.workers if one.ended.done()]
    crashes = [error for error in errors if error and not isinstance(error, Killed)]
    return [f"a worker ended: {''.join(traceback.format_exception(error))}" for error in crashes]


def _plan_records(world: World, rng: random.Random) -> set[str]:
    """Good calls, repeats, junk and raids, in bursts. Some bursts are transactions, of which some are aborted.

    Returns the raided lines.
    """
    raided: set[str] = set()
    calls: list[tuple[str, bytes]] = []
    for burst in range(BURSTS):
        records = []
        for _ in range(rng.randint(1, 8)):
            line = rng.choice(LINES)
            start = FIRST_CALL_SECONDS + 300 * len(calls)
            raid = RAID if rng.random() < (0.7 if line in raided else 0.03) else {}
            if raid:
                raided.add(line)
            calls.append((line, call(line, start, rng.randint(1, 200), **raid)))
            records.append(calls[-1])
            if rng.random() < 0.2:
                records.append(rng.choice([rng.choice(calls), (line, b"junk")]))
        sends: list[Callable[[], None]] = [partial(_send_calls, world, records, rng.random())]
        is_fraud = rng.random() < 0.5 or line in raided  # or its attack would give back calls that the checker expects
        verdicts = [label(line, start + 250, is_fraud), label("nobody", start), b"junk"]
        if rng.random() < 0.3:
            sends.append(partial(world.broker.append, "labels", None, rng.choices(verdicts, [3, 1, 1])[0]))
        if rng.random() < 0.15:
            sends.append(partial(world.broker.append, "g.queries", None, pack("command", Command(str(burst), "held"))))
        at_seconds = (burst + rng.random()) * STORM_SECONDS / BURSTS
        for send in sends:
            world.scheduler.later(at_seconds, send)
    return raided


def _send_last_calls(world: World, raided: set[str]) -> None:
    """They show whether the workers that are left can go on, and with the right windows and totals."""
    if not world.running:
        world.start()
    start = FIRST_CALL_SECONDS + 300 * 8 * BURSTS
    _send_calls(world, [(line, call(line, start, 90, **(RAID if line in raided else {}))) for line in LINES], 0)


def _send_calls(world: World, records: list[tuple[str, bytes]], draw: float) -> None:
    """With `rekey` the keys do not matter. An aborted transaction is sent again."""
    broker = world.broker
    for outcome in [None] if draw < 0.7 else [True] if draw < 0.85 else [False, True]:
        transaction = None if outcome is None else broker.begin("switch", 60)
        for line, value in records:
            partition = world.rng.randrange(len(broker.topics["calls"].logs)) if world.settings.rekey else -1
            broker.append("calls", line, value, partition, transaction=transaction)
        if transaction:
            broker.decide(transaction, bool(outcome))


def _strike(world: World, blow: str) -> None:
    world.kafka.dealt[blow] += 1
    victim = world.rng.choice(world.running) if world.running else world.start()
    if blow == "kill":
        world.kill(victim)
    elif blow == "stop":
        world.note(f"stop {victim.process.name}")
        victim.stop.set()
    elif blow == "freeze":
        world.freeze(victim, world.rng.uniform(0.2, 3))
    elif blow == "stand_in":  # another worker has the partitions only while this one is frozen
        world.freeze(victim, 4)
        world.scheduler.later(3.5, world.start().stop.set)
    elif blow == "expel":
        world.note(f"expel {victim.process.name}")
        world.group.expel(victim.process)
    elif blow == "rebalance":
        world.group.stir()
    elif blow == "compact":
        for topic in ("g.state", "g.snapshots", "g.models"):
            for log in world.broker.topics[topic].logs:
                log.compact()
    if blow == "join" or not world.running:
        world.start()
