import json
import threading
from contextlib import ExitStack

import numpy as np
import pytest

from dialwatch.blocks.table import BlockTable
from dialwatch.cases import casework
from dialwatch.cases.detector import Allowed
from dialwatch.offline.labels_file import LabelsFile
from dialwatch.offline.review import Review
from dialwatch.records.messages import CallDecoder
from dialwatch.records.times import now_ms
from dialwatch.serve import listening, over_a_file
from dialwatch.settings import settings_from
from dialwatch.storage.blocks import Lift
from tests.page.visitor import DECK, Visitor, be_patient, operators_calls, users

END_S = 1_768_500_000  # 2026-01-15T18:00:00Z


class WithLists(Review):
    """It keeps blocks and an allow-list as a running group does, but needs no Kafka."""

    is_live = True

    def __init__(self, *given):
        self.block_table = BlockTable()
        self.allowances = {}
        super().__init__(*given)

    def blocks(self):
        return self.block_table

    def block(self, blocks):
        for block in blocks:
            self.block_table.apply(f"block/{block.id}", block)

    def lift(self, blocks, author):
        for name in blocks:
            self.block_table.apply(f"lift/{name}", Lift(now_ms(), author, "removed"))

    def restore(self, blocks):
        for name in blocks:
            self.block_table.apply(f"lift/{name}", None)

    def allow(self, name, until_ms, everything):
        self.allowances[name] = Allowed(name, until_ms, everything)

    def allowed(self):
        return [entry for entry in self.allowances.values() if entry.until_ms]


class Served:
    """The page over a file."""

    def __init__(self, folder, stack, calls=None, deck=DECK, settings=None, detector=Review, **serve):
        (folder / "deck.csv").write_text(deck)
        people = users(vera="viewer", ana="analyst", ben="analyst", adam="admin")
        serve = {"address": "127.0.0.1:0", "users": people, **serve}
        values = {"region": "GB", "rates": str(folder / "deck.csv"), "refresh_every": "0m", "serve": serve}
        settings = settings_from(values | {"open_threshold": 1.0, "audits": 0} | (settings or {}))
        records = [json.dumps(call).encode() for call in calls or operators_calls(END_S)]
        calls = CallDecoder(settings.dialect).decode(records, np.zeros(len(records), np.int64)).calls
        self.labels = folder / "labels.csv"
        labels = LabelsFile(self.labels, settings.dialect)
        self.review = detector(settings, settings.first_model(), lambda: [calls], END_S * 1000, labels)
        listener = stack.enter_context(listening.bound(settings.serve.address))
        self.work = work = casework.Casework(self.review.table, self.review)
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
