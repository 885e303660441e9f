"""Who may erase, and that an erasure lasts: on the simulated Kafka."""

import json
import struct

import pytest

from dialwatch.storage.envelope import pack, unpack
from dialwatch.storage.schema import Command, LabelTally, PartitionCheckpoint, Reply
from dialwatch_core.learning.examples import Example
from dialwatch_core.windows.windows import subscriber_key
from tests.daemon.simulated import findings, make_anew, run_through, send_calls, stop, stored, values
from tools.schedules.schedule import LINES, call

ERASED = LINES[2]
FORGET = Command("forget", "forget", key=subscriber_key(ERASED))


def send(world, topic, command, version=3):
    packed = pack("command", command)
    world.broker.append(topic, str(command.key), packed[:4] + struct.pack("<H", version) + packed[6:])
    world.scheduler.sleep(6)


def calls_held(world):
    """Of the erased line."""
    name = f"explain at {world.scheduler.now}"
    send(world, "g.queries", Command(name, "explain", subscriber=ERASED))
    replies = [unpack("reply", one.value(), Reply) for one in world.broker.read("g.replies") if not one.key()]
    answers = [json.loads(reply.json) for reply in replies if reply.command == name]
    assert len(answers) == 2
    return sum(len(answer["calls"]) for answer in answers if answer)


def start_a_new_group(world):
    """On the same calls, labels and erasures."""
    for topic in world.broker.topics.keys() - {"calls", "labels", "calls.erasures"}:
        world.broker.delete(topic)
    world.broker.offsets.clear()
    world.start()


@pytest.mark.parametrize("rekey", [False, True])
@pytest.mark.parametrize("change", ["new group", "lost state", "restart"])
def test_an_erased_subscriber_stays_erased_and_its_later_calls_count(make_world, change, rekey):
    world = make_world(rekey=rekey, window="14d", snapshot_interval="0s")
    worker = run_through(world, range(30), [2, 3])
    assert calls_held(world) == 5
    send(world, "calls.erasures", FORGET)
    world.scheduler.sleep(60)
    send_calls(world, [2, 8])  # an old file, sent again
    world.broker.append("calls", ERASED, call(ERASED, int(world.scheduler.time()) - 20, 10))
    world.scheduler.sleep(5)
    assert calls_held(world) == 1
    stop(world, worker)
    world.scheduler.sleep(2)

    if change == "new group":
        start_a_new_group(world)
    else:
        for topic in ["g.state", "g.control", "g.snapshots"] * (change == "lost state"):
            make_anew(world, topic)
        world.start(rebuild=change == "lost state")
    world.scheduler.sleep(10)
    assert calls_held(world) == 1
    if change == "new group":
        assert [score["subscriber"] for score in values(world, "scores")].count(ERASED) == 1
        assert values(world, "dead-letters") == []
        assert len(stored(world, "example", Example)) == 1
        assert stored(world, "tally", LabelTally) == []
        assert any("are accounted for: 26 counted, 7 erased" in line for line in findings(world))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("topic", "command"),
    [
        ("g.queries", FORGET),
        ("g.control", FORGET),
        ("g.queries", Command("allow", "allow", subscriber=ERASED, until_ms=2**50)),
        ("calls.erasures", Command("allow", "allow", subscriber=ERASED, until_ms=2**50)),
    ],
)
def test_a_command_on_a_topic_that_takes_other_leave_is_not_obeyed(world, topic, command, version):
    run_through(world, range(30))
    send(world, topic, command, version)
    assert calls_held(world) == 5
    assert not any(stored(world, "allowed", dict[str, int]))
    (letter,) = values(world, "dead-letters")
    assert (letter["topic"], "is obeyed only on" in letter["detail"]) == (topic, True)


def test_an_erasure_that_an_earlier_release_left_unread_is_obeyed(world):
    stop(world, run_through(world, range(30)))
    for number, checkpoint in enumerate(stored(world, "ledger", PartitionCheckpoint)):
        old = {name: value for name, value in vars(checkpoint).items() if name != "inherited_commands"}
        world.broker.append("g.state", "ledger/", pack("ledger", old), number)
    send(world, "g.control", FORGET, version=2)
    world.start()
    world.scheduler.sleep(5)
    assert calls_held(world) == 0
