import os

import pytest

from tools.broker import Broker, missing


@pytest.hookimpl(tryfirst=True)  # before -m selects by mark
def pytest_collection_modifyitems(items):
    for item in items:
        if "java" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def java():
    """For tests that start a Broker of their own, to kill or configure it."""
    if reason := missing():
        if os.environ.get("CI"):
            pytest.fail(f"broker tests must run in CI: {reason}")
        pytest.skip(reason)


@pytest.fixture(scope="session")
def broker(java, tmp_path_factory):
    """Apache Kafka, shared by all tests: give topics and groups names of your own."""
    broker = Broker(tmp_path_factory.mktemp("broker"), secure=True)
    broker.start()
    yield broker
    broker.kill()
