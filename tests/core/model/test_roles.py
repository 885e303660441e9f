import numpy as np

from dialwatch_core.model.attributes import LEVELS, Attributes
from dialwatch_core.model.roles import Roles, spelled_share
from dialwatch_core.windows.shape import Shape


def test_a_role_never_claims_both_short_and_long_calls():
    attributes = Attributes.of(Shape())
    count = len(attributes.names)
    lengths = [j for j, name in enumerate(attributes.names) if name.startswith("answered calls")]
    foreign = attributes.names.index("calls foreign")
    theta = np.full((2, count, LEVELS), 1 / LEVELS)
    theta[1, lengths] = [0.01] * 5 + [0.95]
    theta[1, foreign] = [0.04] * 5 + [0.8]
    roles = Roles(np.array([1.0, 0.3]), np.full((2, count), 0.5), theta, theta[0], (0.0, 1.0))

    for (role,) in (roles.describe(attributes), roles.explain(attributes, np.full(count, LEVELS - 1))):
        first, second = role["behaviour"]
        assert first.startswith("over 90% of answered calls")
        assert second == "over 90% of calls foreign"


def roles_with(attributes, traits, members):
    """Each role favours one level of some attributes, the first of them most."""
    theta = np.full((1 + len(traits), len(attributes.names), LEVELS), 1 / LEVELS)
    weights = np.full(theta.shape[:2], 0.1)
    for role, own in enumerate(traits, 1):
        for place, (name, level) in enumerate(own.items()):
            j = attributes.names.index(name)
            theta[role, j] = np.where(np.arange(LEVELS) == level, 0.95, 0.01)
            weights[role, j] = 0.9 - 0.1 * place
    return Roles(np.full(len(theta), 0.1), weights, theta, theta[0], (0.0, 1.0), members=np.array([1, *members]))


def test_names_are_plain_and_unique_and_the_commonest_role_comes_first():
    attributes = Attributes.of(Shape())
    desk = {"calls a day": 3, "calls incoming": 4}
    traits = [desk | {"calls before 08:00": 4}, desk, dict(reversed(desk.items())), {}, {"calls foreign": 5}]
    described = roles_with(attributes, traits, [0.1, 0.4, 0.02, 0.0005, 0]).describe(attributes)
    assert [(role["name"], spelled_share(role["share"])) for role in described] == [
        ("busy, mostly incoming", "40%"),
        ("busy, mostly incoming, mostly at night", "10%"),
        ("mostly incoming, busy, variant 3", "2.0%"),
        ("like most lines", "under 0.1%"),
    ]


def test_a_share_is_that_of_the_sampled_lines_that_have_the_role():
    attributes = Attributes.of(Shape())
    levels = np.random.default_rng(0).integers(2, size=(100, len(attributes.names)))
    levels[:20] += 4
    roles = Roles.fit(levels, None, 0)
    described = {role["role"]: role for role in roles.describe(attributes)}
    having = np.sum([roles.infer(row)[0] > 0.5 for row in levels], 0)
    assert {n: role["share"] for n, role in described.items()} == {n: k / 100 for n, k in enumerate(having) if n and k}
    explained = [role for row in levels[::10] for role in roles.explain(attributes, row)]
    assert explained
    assert all(role["name"] == described[role["role"]]["name"] for role in explained)
