"""Reading a policy, whose profile is which, and what a profile permits."""

import random
import re
from datetime import datetime
from fnmatch import fnmatchcase
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from dialwatch.errors import UserError
from dialwatch.records.dialect import Dialect
from dialwatch.records.policies import parse_policy, policy_from, policy_text
from dialwatch.storage.policies import pack_policy, unpack_policy
from dialwatch_core.calls import IN, OUT, Calls, Texts, pack_peers
from dialwatch_core.policy.rules import BREACHES

GB = Dialect(region="GB", timezone="Europe/London")
NOON_MS = 1_767_614_400_000  # of Monday, 5 January 2026
SHOP = """
[profiles.shop]
destinations = ["fr", "+353 1"]
barred = "premium"
hours = ["Mon-Fri 08:00-18:00"]
line_day = 20
risk_threshold = 0.5
calls_a_minute = 10
action = "block"
receiver = "shops"

[profiles."a \\"café\\""]

[accounts]
"S*" = "shop"

[lines]
"2001" = "shop"
"020 7946 0123" = 'a "café"'
"""


def breach(profile, peer, at_ms=NOON_MS, dialect=GB, line="2001"):
    """By the form for one call, which must agree with that for many."""
    policy = policy_from({"profiles": {"p": profile}, "lines": {"*": "p"}}, dialect)
    found = policy.breach("p", line, int(pack_peers(*Texts.of([peer]))[0]), at_ms)
    calls = Calls.of(Texts.of([line] * 2), at_ms, 0, Texts.of([peer] * 2), [OUT, IN])
    assert [BREACHES[one] for one in policy.breaches(calls, policy.places_for(calls))] == [found, None]
    return found


def test_a_policy_survives_being_written_and_stored():
    policy = parse_policy(SHOP, GB)
    assert policy.profiles["shop"].destinations == ("FR", "+3531")
    assert policy.lines == {"2001": "shop", "+442079460123": 'a "café"'}
    assert parse_policy(policy_text(policy), GB) == policy
    assert unpack_policy(pack_policy(policy), "GB", "Europe/London") == policy


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"S*" = "shop"', '"S*" = "shp"', 'accounts."S*": unknown profile "shp" (did you mean shop?)'),
        ("line_day", "line_days", 'profiles.shop: unknown key "line_days" (did you mean line_day?)'),
        ('"fr"', '"France"', 'profiles.shop.destinations: "France" is neither'),
        ('"fr"', '"+999"', 'profiles.shop.destinations: "+999" is neither'),
        ('"fr"', '"33"', 'profiles.shop.destinations: "33" is neither'),
        ('"fr"', "33", "profiles.shop.destinations: it must be printable text"),
        ('"premium"', '"GB"', 'profiles.shop.barred: "GB" is at home'),
        ('"premium"', '"020"', 'profiles.shop.barred: "020" is at home'),
        ('"premium"', '"07"', 'profiles.shop.barred: "07" is at home'),  # although it has Jersey's mobiles
        ("08:00-18:00", "9-5", "would run through the night"),
        ("08:00-18:00", "8:30-5:30", "would run through the night"),
        ("Fri 08", 'Fri", "08', 'Write "Mon-Fri 08:00-18:00"'),
        ("18:00", "25:00", "profiles.shop.hours: cannot read 'Mon-Fri 08:00-25:00'"),
        ("Mon-Fri", "Mon-Fry", "profiles.shop.hours: cannot read"),
        ("18:00", "08:00", "end when they begin"),
        ("= 20", "= -1", "profiles.shop.line_day: it must be a number"),
        ("= 20", "= nan", "profiles.shop.line_day: it must be a number"),
        ("= 20", "= true", "profiles.shop.line_day: it must be a number"),
        ("= 10", "= 1.5", "profiles.shop.calls_a_minute: it must be a whole number"),
        ('"block"', '"bar"', "profiles.shop.action"),
        ('receiver = "shops"', 'timezone = "Paris"', "profiles.shop.timezone: unknown time zone"),
        ('"shops"', '"https://secret@example.org"', "profiles.shop.receiver: it must be the NAME"),
        ("[lines]", "[line]", 'unknown table "line" (did you mean lines?)'),
        ('"2001"', '"+442079460123"', 'lines."020 7946 0123" is the same as "+442079460123"'),
        ('"2001"', "a.b", 'lines."a": it must be the name of a profile. Put a name that has a dot in quotes'),
        ('"2001"', '" "', "the name is empty"),
        ('"2001"', '"\\u001b[0m"', 'lines."\\u001b[0m": name has a control character'),
        ('"S*" =', "S* =", "S* = "),
    ],
)
def test_a_bad_policy_is_refused_by_its_entry(old, new, complaint):
    with pytest.raises(UserError, match=re.escape(complaint)) as raised:
        parse_policy(SHOP.replace(old, new), GB)
    assert "secret" not in str(raised.value)


def test_which_entry_wins():
    lines = {"*": "a", "20*": "b", "200?": "c", "2001": "d", "0161 496*": "e"}
    policy = policy_from({"profiles": {n: {} for n in "abcdef"}, "lines": lines, "accounts": {"S*": "f"}}, GB)
    asked = [("2001", "S1"), ("2002", "S1"), ("20021", ""), ("3", "S1"), ("3", "T"), ("+441614960000", ""), ("", "S")]
    assert [policy.name_for(*one) for one in asked] == list("dcbfaef")
    assert policy.name_for("", "T") is None


@pytest.mark.parametrize(
    ("region", "line", "patterns"),
    [
        ("GB", "+441214960001", ["(0121) 496-*", "+44 (0)121 496*", "0044(0)121*", "0121-496-????", "44 121 496*"]),
        ("US", "+12025550123", ["(202) 555-*", "202 555 01??", "+1 (202) 555*", "1 202 555*"]),
        ("GB", "100-201", ["100-2*", "1??-201"]),
    ],
)
def test_a_pattern_of_numbers_fits_however_it_is_written(region, line, patterns):
    for pattern in patterns:
        policy = policy_from({"profiles": {"p": {}}, "lines": {pattern: "p"}}, Dialect(region=region))
        assert (pattern, policy.name_for(line), policy.name_for("+33123456789")) == (pattern, "p", None)


def test_a_prefix_is_read_as_people_write_it_and_a_night_may_be_brief():
    profile = {"barred": ["+33 (0)6", "+44 1534", "+44 7624", "09"], "hours": ["22-6", "Sat 09:00-05:00", "Sun 9-0"]}
    barred = policy_from({"profiles": {"p": profile}}, GB).profiles["p"].barred
    assert barred == ("+336", "+441534", "+447624", "+449")


@pytest.mark.parametrize("seed", range(5))
def test_patterns_fit_as_the_shell_has_them(seed):
    rng = random.Random(seed)

    def words(letters, count):
        return ["".join(rng.choices(letters, k=rng.randint(1, 6))) for _ in range(count)]

    entries = list(dict.fromkeys(words("aab€é*?", 150)))
    policy = policy_from({"profiles": {e: {} for e in entries}, "accounts": {e: e for e in entries}}, GB)
    names = words("aab€é*", 400)

    def best(name):
        fitting = [entry for entry in entries if fnmatchcase(name, entry)]
        own = {entry: len(re.sub("[*?]", "", entry)) for entry in fitting}
        return min(fitting, key=lambda entry: (own[entry] < len(entry), -own[entry]), default=None)

    assert [policy.name_for("", name) for name in names] == list(map(best, names))
    calls = Calls.of(Texts.of(["1"] * 400), 0, 0, account=Texts.of(names))
    assert policy.places_for(calls).tolist() == [policy.place_for("1", name) for name in names]


@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        ("+33123456789", None),
        ("33123456789012", None),
        ("+35312345678", None),
        ("+353212345678", "destination"),
        ("+25261234567", "destination"),
        ("+9991234567", "destination"),
        ("+12025550123", None),
        ("+18765550123", "destination"),  # Jamaica shares +1
        ("+33612345678", "barred"),
        ("+449098790000", "barred"),
        ("+449118790000", None),
        *((peer, None) for peer in ("+442079460123", "+447400123456", "999", "112", "+49112", "2002", "")),
    ],
)
def test_destinations(peer, expected):
    assert breach({"destinations": ["FR", "+3531", "US"], "barred": ["+336", "0909"]}, peer) == expected


def test_premium_rate_can_be_barred_everywhere_and_an_empty_list_allows_only_home():
    peers = ("+449118790000", "+33891123456", "+33123456789", "+442079460123")
    assert [breach({"barred": ["premium"]}, peer) for peer in peers] == ["barred", "barred", None, None]
    assert [breach({"destinations": []}, peer) for peer in peers] == [None, "destination", "destination", None]


def test_with_no_region_home_is_the_lines_own_country():
    peers = ("+33123456789", "+442079460123")
    assert [breach({"destinations": []}, p, dialect=Dialect(), line="+33198765432") for p in peers] == [
        None,
        "destination",
    ]


@pytest.mark.parametrize("zone", [None, "Australia/Lord_Howe"])
def test_hours_follow_the_local_clock_through_the_year(zone):
    profile = {"hours": ["Mon-Wed,Fri 8:30-18", "sunday 22:00-06:00", "Sat"], "timezone": zone}
    policy = policy_from({"profiles": {"p": profile}, "lines": {"*": "p"}}, GB)
    times_ms = NOON_MS + 1_800_000 * np.arange(17_600) - np.arange(17_600) % 3
    calls = Calls.of(Texts.of(["1"] * len(times_ms)), times_ms, 0, Texts.of(["+33123456789"] * len(times_ms)))

    def is_open(at_ms):
        at = datetime.fromtimestamp(at_ms // 1000, ZoneInfo(zone or "Europe/London"))
        day, hour = at.weekday(), at.hour + at.minute / 60
        return (day in (0, 1, 2, 4) and 8.5 <= hour < 18) or day == 5 or (day, hour) >= (6, 22) or (day, hour) < (0, 6)

    assert (policy.breaches(calls, policy.places_for(calls)) == 0).tolist() == list(map(is_open, times_ms.tolist()))
    assert [breach({"hours": "Sat"}, peer) for peer in ("+33123456789", "+442079460123")] == ["hours", None]
