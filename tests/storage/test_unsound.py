"""Records with a right checksum whose content would crash a reader, or take its memory."""

import numpy as np
import pytest
from msgspec import Raw, msgpack

from dialwatch.storage.decks import unpack_deck
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.schema import ErasureMark
from dialwatch_core.numbers.prices import RATE


def test_deep_nesting():
    with pytest.raises(Damaged):
        unpack("erasure", pack("erasure", Raw(b"\x81\xa1x" + b"\x91" * 100_000 + b"\x00")), ErasureMark)


@pytest.mark.parametrize(("code", "names"), [(1, []), (2, [[]])])
def test_an_empty_array_with_a_vast_shape(code, names):
    hollow = msgpack.Ext(code, msgpack.encode(["<i4", [10**7, 0], b"", *names]))
    with pytest.raises(Damaged, match="vast shape"):
        unpack("array", pack("array", hollow), np.ndarray)


@pytest.mark.parametrize(
    ("field", "value"), [("name", 1), ("name", -1), ("rate", np.nan), ("rate", -1), ("prefix", 44)]
)
def test_a_deck_with_a_value_out_of_range(field, value):
    def unpacked(rows):
        return unpack_deck(pack("deck", {"columns": {name: rows[name] for name in RATE.names}, "names": ["UK"]}), "GB")

    rows = np.array([(244, 0, 0.01, 0, 60, 1, 0, 0, 0, 0, 0)], RATE)
    assert unpacked(rows).name_of(2_442079460000) == "UK"
    rows[field] = value
    with pytest.raises(Damaged, match="out of range"):
        unpacked(rows)
