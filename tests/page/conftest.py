import json
import threading
from contextlib import ExitStack

import numpy as np
import pytest

from dialwatch.cases import casework
from dialwatch.offline.labels_file import LabelsFile
from dialwatch.offline.review import Review
from dialwatch.records.messages import CallDecoder
from dialwatch.serve import listening, over_a_file
from dialwatch.settings import settings_from
from tests.page.visitor import DECK, Visitor, be_patient, operators_calls, users

END_S = 1_768_500_000  # 2026-01-15T18:00:00Z


class Served:
    """The page over a file."""

    def __init__(self, folder, stack, calls=None, deck=DECK, settings=None, **serve):
        (folder / "deck.csv").write_text(deck)
        people = users(vera="viewer", ana="analyst", ben="analyst", adam="admin")
        serve = {"address": "127.0.0.1:0", "users": people, **serve}
        values = {"region": "GB", "rates": str(folder / "deck.csv"), "refresh_every": "0m", "serve": serve}
        settings = settings_from(values | {"open_threshold": 1.0, "audits": 0} | (settings or {}))
        records = [json.dumps(call).encode() for call in calls or operators_calls(END_S)]
        calls = CallDecoder(settings.dialect).decode(records, np.zeros(len(records), np.int64)).calls
        self.labels = folder / "labels.csv"
        labels = LabelsFile(self.labels, settings.dialect)
        self.review = Review(settings, settings.first_model(), lambda: [calls], END_S * 1000, labels)
        listener = stack.enter_context(listening.bound(settings.serve.address))
        work = casework.Casework(self.review.table, self.review)
        self.link = stack.enter_context(over_a_file.running(settings, work, "owner", listener, threading.Event()))
        self.url = self.link.partition("/sign-in")[0]

    def visitor(self, name=None):
        return Visitor(self.url, name)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts the page, on this test's own labels file."""
    be_patient(monkeypatch)
    with ExitStack() as stack:
        yield lambda *given, **serve: Served(tmp_path, stack, *given, **serve)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """For tests that decide nothing."""
    with ExitStack() as stack:
        yield Served(tmp_path_factory.mktemp("page"), stack)
