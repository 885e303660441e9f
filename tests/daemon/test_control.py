"""The analyst's and the owner's commands."""

import json

import numpy as np
import pytest

from dialwatch.daemon.state import snapshots
from dialwatch.storage.calls import unpack_calls
from dialwatch.storage.envelope import load_model, unpack
from dialwatch.storage.schema import SnapshotPiece
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.windows.windows import subscriber_key
from tools.chaos.processes import until


@pytest.fixture
def live(site, calls, files, cli):
    """Runs commands against a group that started from a trained model."""
    site.settings |= {"window": "14d", "model": str(files / "model")}
    site.send_calls(calls)
    site.start()
    site.drain()
    return lambda *words, **expected: cli(*words, *site.config, **expected)


def records(ran):
    return [json.loads(line) for line in ran.out.splitlines()]


def test_an_analyst_reads_judges_and_allows(site, live, trained):
    alerts = records(live("alerts", "--json"))
    assert [alert["score"] for alert in alerts] == sorted((alert["score"] for alert in alerts), reverse=True)
    top = alerts[0]
    line = alerts[0]["subscriber"]
    assert top["id"] in live("alerts").out
    assert f"Alert {top['id']} is open" in live("explain", line).out
    assert sum(map(sum, records(live("explain", line, "--json"))[0]["counts"])) == 14 * 1440
    assert "no calls of 123" in live("explain", "123", status=2).err
    assert "of calls" in live("roles").out

    live("label", line, "FRAUD", "--alert", top["id"])
    site.model(trained.labels + 1)
    live("allow", line, "--for", "2d")
    assert live("allow").out.count(line) == 1
    assert line not in live("alerts").out
    live("allow", line, "--remove")
    assert line not in live("allow").out


def test_an_owner_freezes_rolls_back_exports_and_imports(site, live, small, trained, cli):
    live("model", "freeze")
    first = site.model()
    site.send_labels(small.labels)
    site.workers[0].reach("learner_examples", len(small.labels))
    assert site.model().version == first.version
    assert "frozen" in live("model", "list").out
    assert "frozen" in live("model", "refresh", status=2).err
    live("model", "resume")
    site.model(trained.labels + len(small.labels))
    live("model", "freeze")  # or a refresh could make another version at any moment
    until(lambda: "and frozen" in live("model", "list").out, "the frozen model")
    learned = site.model()
    live("model", "export", "learned")
    assert load_model("learned").version == learned.version

    live("model", "rollback", first.version)
    site.workers[0].reach("model_version", learned.version + 1)
    assert np.array_equal(site.model().codebook.log_theta, first.codebook.log_theta)
    live("model", "import", "learned")
    site.workers[0].reach("model_version", learned.version + 2)
    assert np.array_equal(site.model().codebook.log_theta, learned.codebook.log_theta)
    assert "no such model" in live("model", "rollback", 9999, status=2).err
    (site.folder / "one.csv").write_text("subscriber,start,duration\n1,1767571200,5\n")
    cli("replay", "one.csv", "--window", "1h", "--save-model", "other")
    assert "does not fit" in live("model", "import", "other", status=2).err
    refreshes = site.workers[0].metric("refreshes_total", outcome="done")
    live("model", "resume")
    live("model", "refresh")
    site.workers[0].reach("refreshes_total", refreshes + 1, outcome="done")


@pytest.mark.parametrize("snapshots_kept", [True, False])
def test_an_erasure_reaches_all_state_and_survives_a_restore(site, live, small, calls, snapshots_kept, monkeypatch):
    line = records(live("alerts", "--json"))[0]["subscriber"]
    worker = site.workers[0]
    site.send_labels(small.labels)
    live("label", line, "fraud")
    worker.reach("labels_total", len(small.labels) + 1)
    if not snapshots_kept:
        monkeypatch.setattr(snapshots.Snapshotter, "step", lambda self: None)
    assert "Erased" in live("forget", line).out
    until(lambda: not snapshots_kept or not any(g.snapshots_owed for g in site.checkpoints().values()), "new snapshots")
    worker.stop()
    site.start()
    live("explain", line, status=2)
    assert line not in live("alerts").out

    kept = {(m.topic(), m.partition(), m.key()): m.value() for t in ("state", "snapshots") for m in site.messages(t)}
    others = 0
    for (topic, _, key), value in kept.items():
        assert line.encode() not in (value or b"")
        if value and key.startswith(b"example/"):
            assert unpack("example", value, Example).key != subscriber_key(line)
        elif value and key.startswith(b"sample/"):
            assert subscriber_key(line) not in unpack("sample", value, Sample).keys.tolist()
        elif value and topic.endswith("snapshots"):
            others += len(unpack_calls(unpack("snapshot", value, SnapshotPiece).data))
    assert others == snapshots_kept * 3 * sum(call["subscriber"] != line for call in calls)


def test_check_says_what_to_change(site, calls, cli):
    assert "will create" in cli("check", *site.config).out
    site.send_calls(calls[:300])
    site.start()
    site.drain()
    assert "300 of the latest 300 calls are usable" in cli("check", *site.config).out
    site.workers[0].stop()
    site.send_calls(calls[:50], key="id")
    site.send("calls", [("1", '{"user":"1"}')] * 50)
    site.settings["window"] = "60d"
    out = cli("check", *site.config, status=1).out
    assert all(advice in out for advice in ("rekey = true", "see the setting map", "retention.ms=", "--rebuild"))


def test_check_accounts_for_the_records_and_notices_a_second_group(site, calls, cli):
    raid = {"subscriber": "201", "peer": "+88213000000", "start": calls[0]["start"], "duration": 3600, "cost": 1000}
    site.send_calls([raid, raid, *calls[:100], {"subscriber": "201"}])
    site.start()
    site.drain()
    until(lambda: site.values("alerts"), "an alert")
    out = " ".join(cli("check", "--stopped", *site.config).out.split())
    assert f"all 103 records read from {site.topic('calls')} are accounted for: 101 counted, 1 " in out

    site.settings["group"] += ".second"
    out = " ".join(cli("check", "--stopped", *site.config, status=1).out.split())
    assert f"group {site.name} has written to {site.topic('alerts')}" in out
