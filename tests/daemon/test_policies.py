import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dialwatch.blocks.table import read_table
from dialwatch.daemon import policies as following
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.errors import UserError
from dialwatch.kafka import policies
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.policies import PolicyConflict, PolicyTopic
from dialwatch.settings import settings_from
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import Profile
from tools.chaos.processes import until

SHOP = """
[profiles.shop]
destinations = ["FR"]
line_day = 20
action = "block"

[lines]
"020 7946 0001" = "shop"
"""
LINE = "+442079460001"


def allowing(spend, lines=("1",)):
    return Policy({"p": Profile(line_day=float(spend))}, {}, dict.fromkeys(lines, "p"))


def live(site):
    topic = PolicyTopic(site.cluster)
    return topic.policy(topic.live)


def test_versions_are_undone_one_by_one_and_only_the_latest_are_kept(site, monkeypatch):
    topic = PolicyTopic(site.cluster)
    large = allowing(1, [f"{random.Random(i).getrandbits(100):x}*" for i in range(100_000)])
    assert topic.publish(large, "ann", "large.toml", 0).chunks > 2
    assert topic.publish(allowing(2), "bob", "", 1).number == 2
    assert topic.publish(allowing(2), "bob", "a retry", 1).number == 2
    topic.undo("cy", 2)
    assert live(site) == large
    topic.undo("cy", 3)
    assert live(site) == Policy()
    with pytest.raises(UserError, match="no change"):
        topic.undo("cy", 4)

    monkeypatch.setattr(policies, "KEPT_VERSIONS", 2)
    topic.publish(allowing(5), "di", "", 4)
    topic.reload()
    assert [(one.number, one.author) for one in topic.versions] == [(4, "cy"), (5, "di")]
    assert len(topic._table.rows) == 4
    with pytest.raises(UserError, match="versions 4 to 5 are kept"):
        topic.version(1)


def test_of_two_changes_to_one_version_the_second_is_refused(site, monkeypatch):
    ann, bob = PolicyTopic(site.cluster), PolicyTopic(site.cluster)
    ann.publish(allowing(1), "ann", "", 0)
    with pytest.raises(PolicyConflict, match="ann made version 1 live"):
        bob.publish(allowing(2), "bob", "", 0)

    pack = policies.pack_policy

    def overtaken(policy):  # after Bob has looked, and before he writes
        if policy == allowing(4):
            ThreadPoolExecutor(1).submit(ann.publish, allowing(3), "ann", "", 1).result()
        return pack(policy)

    monkeypatch.setattr(policies, "pack_policy", overtaken)
    with pytest.raises(PolicyConflict, match="ann made version 2 live"):
        bob.publish(allowing(4), "bob", "", 1)
    assert live(site) == allowing(3)
    assert not ann.reload()


def test_workers_follow_the_command_and_block_by_it_after_a_restart(site, cli, tmp_path):
    site.settings |= {"region": "GB", "risk_threshold": 0}
    (tmp_path / "shop.toml").write_text(SHOP)
    now = int(time.time()) - 7200

    def call(minutes, peer, cost):
        site.send_calls([{"subscriber": LINE, "start": now + 60 * minutes, "duration": 60, "peer": peer, "cost": cost}])
        site.drain()

    worker = site.start()
    call(0, "+493012345678", 1)
    assert "Version 1 is live" in cli("policy", "shop.toml", *site.config).out
    worker.reach("policy_version", 1)
    call(10, "+493012345678", 1)
    (alert,) = site.values("alerts")
    assert (alert["cause"], alert["profile"], alert["reasons"][0]["channel"]) == ("policy", "shop", "destination")

    worker.stop()
    site.start()
    call(20, "+493012345678", 1)
    call(30, "+33123456789", 17.5)
    (block,) = until(lambda: read_table(site.cluster).blocks.values(), "the block")
    assert block.reason == "20.50 on high-cost calls in 24 hours; the ceiling of profile shop is 20.00"
    assert [one["cause"] for one in site.values("alerts")] == ["policy", "ceiling"]
    assert "the policy is at version 1" in cli("check", *site.config).out


def test_the_command_shows_guards_and_undoes(site, cli, tmp_path):
    def policy(*words, status=0):
        return cli("policy", *words, *site.config, status=status)

    assert "has no policy" in policy().err
    (tmp_path / "shop.toml").write_text(SHOP)
    policy("shop.toml")  # with no region, which the readers have
    site.settings["region"] = "GB"
    assert "[profiles.shop]" in policy("--line", LINE).out and "no profile" in policy("--line", "7").out
    (tmp_path / "bad.toml").write_text(SHOP.replace('= "shop"', '= "shp"'))
    assert 'bad.toml: lines."020 7946 0001": unknown profile' in policy("bad.toml", status=2).err

    saved = policy().out
    for limit in (21, 22):
        (tmp_path / "saved.toml").write_text(saved.replace("line_day = 20", f"line_day = {limit}"))
        assert "Entries: 1 changed" in policy("saved.toml").out
    PolicyTopic(site.cluster).publish(allowing(5), "ann", "on the page", 3)
    assert "saved before version 4, by ann" in policy("saved.toml", status=2).err
    assert "Version 5 is live" in policy("saved.toml", "--force").out
    assert "live already" in policy("saved.toml").out
    undone = " ".join(policy("--undo").out.split())
    assert "back to version 4" in undone and "Blocks that the old profiles made still hold" in undone
    assert "line_day = 5" in policy().out and "line_day = 21" in policy("--version", 2).out
    assert "on the page" in policy("--history").out

    saved = "# My notes\n" + policy().out
    (tmp_path / "saved.toml").write_text(saved.replace("line_day = 5", 'receiver = "acme"'))
    assert "no [notify.acme]" in policy("saved.toml", "--author", "bo").out
    (tmp_path / "saved.toml").write_text(policy().out.replace("acme", "other"))
    policy("saved.toml")
    (tmp_path / "saved.toml").write_text(saved)  # an old copy, from before another's change and then one's own
    assert "saved before version 7, by bo" in policy("saved.toml", status=2).err


def test_the_settings_file_is_published_only_when_it_changes(site, tmp_path, monkeypatch, request):
    monkeypatch.setattr(following, "WATCH_SECONDS", 0.1)
    stop = threading.Event()
    request.addfinalizer(stop.set)

    def follow(name):
        metrics = WorkerMetrics()
        follower = following.PolicyFollower(
            Cluster(settings_from(site.settings | {"policy": tmp_path / name})), metrics
        )
        follower.policy()
        return follower, lambda: metrics.registry.get_sample_value("dialwatch_policies_refused_total")

    def limit(follower):
        return next(iter(follower.policy().profiles.values())).line_day

    file = tmp_path / "shop.toml"
    file.write_text("[profile")
    with pytest.raises(UserError, match="not TOML"):
        follow("shop.toml")
    file.write_text(SHOP)
    first, refused = follow("shop.toml")
    threading.Thread(target=first.watch, args=(stop,), daemon=True).start()
    PolicyTopic(site.cluster).publish(allowing(5), "ann", "", 1)
    until(lambda: limit(first) == 5, "Ann's policy")
    assert limit(follow("shop.toml")[0]) == 5

    for count, text in enumerate(("", SHOP.replace("FR", "France")), 1):
        file.write_text(text)
        until(lambda count=count: refused() == count, "the refusal")
    assert limit(first) == limit(follow("shop.toml")[0]) == 5
    file.write_text(SHOP.replace("= 20", "= 30"))
    until(lambda: limit(first) == 30, "the new file")

    (tmp_path / "old.toml").write_text(SHOP)
    os.utime(tmp_path / "old.toml", (1, 1))
    behind, its_refusals = follow("old.toml")
    assert (limit(behind), its_refusals()) == (30, 1)
