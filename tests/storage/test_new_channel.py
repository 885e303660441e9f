"""A channel is added to a copy of the core, as channels.py says to. All that was stored before must stay good."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import pytest

import dialwatch_core
from dialwatch.storage import envelope
from dialwatch.storage.calls import pack_calls
from dialwatch_core.calls import Calls, Texts
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.learning.labels import Label

EDITS = {
    "\n)\nSPAN_CELLS =": '\n    _histogram("week", weekday="weekday calls", weekend="weekend calls"),\n)\nSPAN_CELLS =',
    "\n\n# The two spans.": '\nWEEK = _first_cell("week")\n\n# The two spans.',
    "    counts[DURATION + length] += sign\n": (
        '    counts[DURATION + length] += sign\n    counts[WEEK + ((call["minute"] // 1440 + 3) % 7 >= 5)] += sign\n'
    ),
}

# What the release with the new channel makes of the stored things.
LATER_RELEASE = """
import sys
from dataclasses import replace

import msgspec

from dialwatch.storage import envelope
from dialwatch.storage.calls import unpack_calls
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.learner import Learner
from dialwatch_core.learning.refresh import Sample, refresh
from dialwatch_core.learning.training import Training
from dialwatch_core.windows.channels import CHANNEL_NAMES, HISTOGRAM_NAMED
from dialwatch_core.windows.windows import Windows

stored = msgspec.msgpack.decode(sys.stdin.buffer.read())
week = HISTOGRAM_NAMED["window.week"].cells
model = envelope.unpack_model(stored["model"])
windows = Windows(model.shape, 0)
windows.add(unpack_calls(stored["snapshot"]), ticking=False)
cells = windows.cells([windows.slot("fraud"), windows.slot("normal")])

learner = Learner(model, Training(prototypes=1), channels=CHANNEL_NAMES)
learner.progress.origin = None
examples = [envelope.unpack("example", example, Example) for example in stored["examples"]]
for example in examples:
    learner.learn(example)
learner.take_sample(Sample(0, windows.store.lines["key"][:2], cells, settled=True))
learner.progress.withdrawn = 1
learner.finish_refresh(refresh(learner.plan_refresh()))
learner.model.check()

found = {
    "scores": [float(model.judge(example.cells[None])["score"][0]) for example in examples],
    "from_snapshot": cells[:, week].tolist(),
    "from_examples": [example.cells[week].tolist() for example in learner.examples.values()],
    "next_channels": learner.model.shape.channels,
    "next_model": envelope.pack("model", learner.model),
}
sys.stdout.buffer.write(msgspec.msgpack.encode(found))
"""


def calls_of_two_lines():
    friday = int(datetime(2026, 1, 9, 12, tzinfo=UTC).timestamp()) * 1000
    hours = {"fraud": [0, 20, 21, 22, 23], "normal": [1, 2, 3, 23]}  # Saturday begins at hour 12
    names = [name for name, own in hours.items() for _ in own]
    starts = [friday + hour * 3_600_000 for own in hours.values() for hour in own]
    return Calls.of(Texts.of(names), starts, 60_000, Texts.of(["+12025550100"] * len(names)))


def test_a_new_channel_takes_one_file_and_voids_nothing(trained, tmp_path):
    core = shutil.copytree(
        Path(dialwatch_core.__file__).parent, tmp_path / "dialwatch_core", ignore=shutil.ignore_patterns("__pycache__")
    )
    source = (core / "windows" / "channels.py").read_text()
    for old, new in EDITS.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    (core / "windows" / "channels.py").write_text(source)

    model = replace(trained, roles=None)
    engine = Engine(model, Criteria(), lambda sample: None)
    calls = calls_of_two_lines()
    engine.feed(calls)
    now = int(calls.ends.max())
    examples = [engine.example(Label(name, name == "fraud"), now) for name in ("fraud", "normal")]
    stored = {
        "model": envelope.pack("model", model),
        "snapshot": pack_calls(engine.windows.export(0, 100)[0]),
        "examples": [envelope.pack("example", example) for example in examples],
    }

    # Kernels run as plain Python there, which is quicker than compiling them all again.
    path = os.pathsep.join([str(tmp_path), *sys.path])
    ran = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", LATER_RELEASE],
        input=msgspec.msgpack.encode(stored),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": path, "NUMBA_DISABLE_JIT": "1"},
    )
    assert ran.returncode == 0, ran.stderr.decode()
    found = msgspec.msgpack.decode(ran.stdout)

    cells = np.array([example.cells for example in examples])
    assert found["scores"] == pytest.approx(model.judge(cells)["score"].tolist(), abs=1e-5)
    assert found["from_snapshot"] == [[1, 4], [3, 1]]
    assert found["from_examples"] == [[1, 4], [3, 1]]
    assert "week" in found["next_channels"]
    with pytest.raises(envelope.NewerFormat, match="channels that this release lacks"):
        envelope.unpack_model(found["next_model"])
