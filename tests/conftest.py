import gc
import os
import shutil
import sys
from dataclasses import replace
from typing import NamedTuple

import pytest
import structlog

from dialwatch import simulator
from dialwatch.cli import main
from dialwatch.offline import training
from dialwatch.storage import envelope
from dialwatch_core.learning.training import Training
from dialwatch_core.windows.shape import Shape
from tests.brokers import shared_broker
from tools.broker import Broker, missing
from tools.datasets import data_folder

# The processes of `make test` take whole files, in this order: those that mostly wait, then the long ones, and at the
# end many short ones, so that no core stands idle while a last file finishes.
FIRST = (
    "tests/cluster/",
    "tests/daemon/test_flow.py",
    "tests/daemon/test_recovery.py",
    "tests/daemon/test_group.py",
    "tests/page/",
    "tests/daemon/",
    "tests/tools/",
    "tests/cli/",
    "tests/offline/",
    "tests/river/",
    "tests/core/power/",
)
QUIET_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.hookimpl(tryfirst=True)  # before -m selects by mark
def pytest_collection_modifyitems(items):
    for item in items:
        if "java" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.kafka)
    items.sort(key=lambda item: next((i for i, path in enumerate(FIRST) if item.nodeid.startswith(path)), len(FIRST)))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every imported library


def needs(reason):
    if reason and os.environ.get("CI"):
        pytest.fail(f"this test must run in CI: {reason}")
    if reason:
        pytest.skip(reason)


@pytest.fixture(scope="session")
def java():
    """For tests that start a Broker of their own, to kill or configure it."""
    needs(missing())


@pytest.fixture(scope="session")
def prometheus():
    needs(None if shutil.which("prometheus") and shutil.which("promtool") else "Prometheus is not on PATH")


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory):
    """Apache Kafka, shared by all tests: give topics and groups names of your own."""
    folder = tmp_path_factory.getbasetemp()
    with shared_broker(folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) as broker:
        yield broker


@pytest.fixture(scope="module")
def own_broker(java, tmp_path_factory):
    """For tests that freeze or kill it. Keep them in one file, so that only one is started."""
    broker = Broker(tmp_path_factory.mktemp("broker"))
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture(scope="module")
def chromium():
    """Not for the session, since Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import expect, sync_playwright

    needs(None if shutil.which("chromium") else "Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_FLAGS)
        expect.set_options(timeout=40_000)
        yield browser
        browser.close()


@pytest.fixture
def browser(chromium):
    yield chromium
    for context in chromium.contexts:
        context.close()


@pytest.fixture
def data():
    return lambda name: data_folder(name) or pytest.skip(f"the {name} data is not under DIALWATCH_DATA")


@pytest.fixture(scope="session")
def traffic():
    return simulator.simulate(250, 7, seed=1, fraud_share=0.15, intensity=1.5, label_delay_days=0.2)


@pytest.fixture(scope="session")
def little_traffic():
    """For replays that learn from every verdict, which take several seconds on `traffic`."""
    return simulator.simulate(80, 5, seed=1, fraud_share=0.15, intensity=1.5, label_delay_days=0.2)


@pytest.fixture(scope="session")
def little_files(little_traffic, tmp_path_factory):
    """A folder with calls.csv and labels.csv."""
    folder = tmp_path_factory.mktemp("files")
    simulator.write_calls(little_traffic, folder / "calls.csv")
    simulator.write_labels(little_traffic, folder / "labels.csv")
    return folder


@pytest.fixture(scope="session")
def gathered(traffic):
    calls = traffic.calls()
    return training.gather(Shape(), [calls], traffic.labels, int(calls.ends.max()))


@pytest.fixture(scope="session")
def trained(gathered):
    """Its learned codebook raises every alert that it can, and it has no starting prototypes to raise them sooner."""
    return replace(training.fit(gathered, Training())[0], threshold=0.0, patterns=())


@pytest.fixture(scope="session")
def files(traffic, trained, tmp_path_factory):
    """A folder with calls.csv, labels.csv and model."""
    folder = tmp_path_factory.mktemp("files")
    simulator.write_calls(traffic, folder / "calls.csv")
    simulator.write_labels(traffic, folder / "labels.csv")
    envelope.save_model(trained, folder / "model")
    return folder


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs `dialwatch` in this process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["dialwatch", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        ran = Ran(ended.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran
        return ran

    return run


@pytest.fixture(autouse=True, scope="session")
def _logs_apart_from_output():
    """A worker in a thread would otherwise print into the output of a command that a test is reading."""
    structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
