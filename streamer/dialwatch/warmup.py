"""Compiling or loading the kernels before they are needed. `python -m dialwatch.warmup` fills numba's cache."""

import json

import numpy as np

from dialwatch.records.dialect import Dialect
from dialwatch.records.messages import CallDecoder
from dialwatch.replay import Replay
from dialwatch_core.labels import Label
from dialwatch_core.model import Model
from dialwatch_core.policy import Policy, Training
from dialwatch_core.shape import Shape


def warm_up(roles: bool = False) -> None:
    """A worker does this before it joins the group: compiling in its loop would hold up its partitions."""
    calls = [{"subscriber": str(i % 30), "start": 10**9 + 900 * i, "duration": i} for i in range(120)]
    messages = [json.dumps(call).encode() for call in calls]
    decoded = CallDecoder(Dialect()).decode(messages, np.zeros(len(messages), np.int64)).calls
    replay = Replay(Model.blank(Shape()), Policy(refresh_minutes=None if roles else 0), Training())
    until = int(decoded.ends[-1])
    replay.run([decoded], until, replay.verdicts([Label("1", True), Label("2", False)], until))
    replay.engine.explain("1")


if __name__ == "__main__":
    warm_up(roles=True)
