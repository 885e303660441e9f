import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from dialwatch.errors import UserError
from dialwatch.kafka import policies
from dialwatch.kafka.policies import PolicyConflict, PolicyTopic
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import Profile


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
