"""Stored bytes load as they were, or are refused as damaged. Nothing else may come of them."""

import random
import struct
import zlib

import numpy as np
import pytest

from dialwatch.cli.following import Checkpoint
from dialwatch.records.dialect import Dialect
from dialwatch.records.stream import CallStream
from dialwatch.storage import envelope
from dialwatch.storage.calls import unpack_calls
from dialwatch.storage.decks import unpack_deck
from dialwatch.storage.envelope import Damaged, NewerFormat, unpack, unpack_model
from dialwatch.storage.policies import unpack_policy
from dialwatch.storage.schema import (
    SnapshotPiece,
)
from dialwatch_core.model.explanation import explain
from dialwatch_core.policy.profile import Profile
from dialwatch_core.windows.channels import ALL_CELLS
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows
from tools.stored import HEAD, KINDS, KINDS_OF_VERSION, sample_of, values_by_kind


@pytest.fixture(scope="module")
def latest():
    return {kind: values[-1] for kind, values in values_by_kind(envelope.VERSION).items()}


def chunk_of(sample, topic):
    (chunk,) = [one[4] for one in sample["records"] if one[0].endswith(topic) and one[3].startswith(b"chunk/")]
    return chunk


def spoiled(data, rng):
    """Damaged past the checksum, as a faulty writer would leave it. Structure is mostly near the ends."""
    body = bytearray(data[HEAD:])
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.choice([rng.randrange(len(body)), rng.randrange(-min(400, len(body)), min(400, len(body)))])
        body[at] = rng.choice([rng.randrange(256), 0, 0x7F, 0xFF, body[at] ^ 1])
    return data[:6] + struct.pack("<I", zlib.crc32(body)) + body


@pytest.mark.parametrize("version", range(1, envelope.VERSION + 1))
def test_every_kind_of_record_of_a_released_version_opens(version):
    found = values_by_kind(version)
    assert found.keys() == KINDS_OF_VERSION[version]
    for kind, values in found.items():
        for value in values:
            opened = unpack(kind, value, KINDS[kind])
            has_all_channels = value[HEAD:].startswith(kind.encode() + b"\0" + ALL_CELLS.to_bytes(2, "little"))
            assert version < envelope.VERSION or not has_all_channels or envelope.pack(kind, opened) == value


@pytest.mark.parametrize("version", range(2, envelope.VERSION + 1))
def test_a_stored_deck_and_legs_that_wait_open(version):
    sample = sample_of(version)
    deck = unpack_deck(zlib.decompress(chunk_of(sample, ".rates")), "GB")
    assert sorted(deck.prices.rows["rate"]) == pytest.approx([0.01, 0.02, 0.6])
    legs = unpack("checkpoint", sample["checkpoint"], Checkpoint).legs
    assert len(CallStream(Dialect(format="asterisk", timezone="UTC"), saved=legs)) == 1


def test_a_stored_policy_opens():
    profile = unpack_policy(chunk_of(sample_of(3), ".policy"), "GB", None).profile_for("", "shop-1")
    assert profile == Profile(destinations=("FR",), hours=("Sat",), line_day=20, action="block")


def test_any_cut_or_changed_byte_is_noticed(latest):
    rng = random.Random(0)
    for kind, data in latest.items():
        for at in [*range(4), *range(6, HEAD + 2), *rng.choices(range(HEAD, len(data)), k=30)]:  # all but the version
            for bad in (data[:at], data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :]):
                with pytest.raises(Damaged):
                    unpack(kind, bad, KINDS[kind])


def test_a_later_version_is_not_damage_and_another_kind_is(latest):
    for kind, data in latest.items():
        with pytest.raises(NewerFormat, match=r"format version 99.*upgrade") as refusal:
            unpack(kind, data[:4] + struct.pack("<H", 99) + data[6:], KINDS[kind])
        assert not isinstance(refusal.value, Damaged)
    with pytest.raises(Damaged, match="not a dialwatch model"):
        unpack_model(latest["ledger"])


def test_fuzzed_models_are_refused_or_score_within_bounds(latest):
    rng = random.Random(1)
    refused = 0
    cells = np.arange(ALL_CELLS, dtype=np.int32)
    no_calls = Windows(Shape(), 0).store.calls[:0]
    for _ in range(1500):
        try:
            model = unpack_model(spoiled(latest["model"], rng))
        except (Damaged, NewerFormat):
            refused += 1
        else:
            assert 0 <= explain(model, cells, no_calls)["score"] <= 1
    assert 100 < refused < 1400


def test_fuzzed_snapshots_are_refused_or_give_sound_windows(latest):
    rng = random.Random(2)
    refused = 0
    data = unpack("snapshot", latest["snapshot"], SnapshotPiece).data
    for _ in range(1500):
        try:
            calls = unpack_calls(spoiled(data, rng))
        except (Damaged, NewerFormat):
            refused += 1
            continue
        windows = Windows(Shape(2880), 2880)
        windows.add(calls, ticking=False)
        cells = windows.cells(slots := windows.active(0)[0])
        assert cells.min() >= 0
        assert (cells[:, :4].sum(1) == 2880).all()
        assert all(windows.store.name(slot) for slot in slots)
    assert 100 < refused < 1400
