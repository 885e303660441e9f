"""A long compile shows its progress."""

import logging
from types import SimpleNamespace

from dialwatch_core.jit import linking
from dialwatch_core.jit.linking import Kernel


def test_a_long_wait_is_told_every_few_seconds_and_a_short_one_never(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "dialwatch.compiling")
    moments = iter([100, 102, 104, 106, 108, 112, 500, 501])
    monkeypatch.setattr(linking, "time", SimpleNamespace(monotonic=lambda: next(moments)))
    progress = linking.CompilerLog()
    for _ in range(8):
        progress.count_function()
    assert [message.split(": ")[1] for message in caplog.messages] == ["4 functions in 6 s", "6 functions in 12 s"]


def test_a_kernels_helper_is_counted(monkeypatch):
    counted = []
    monkeypatch.setattr(linking, "progress", SimpleNamespace(count_function=lambda: counted.append(1)))
    double = Kernel(lambda x: 2 * x, {"nopython": True})
    assert Kernel(lambda x: double(x) + 1, {"nopython": True})(3) == 7
    assert counted == [1]
