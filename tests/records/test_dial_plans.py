"""`bare_numbers` and `dial_prefixes`, which hold for files, topics, River and the gate alike."""

import json
import random

import numpy as np
import phonenumbers
import pytest

from dialwatch.blocks.gate import Gate
from dialwatch.errors import UserError
from dialwatch.offline.replay import Replay
from dialwatch.records import notes
from dialwatch.records.dialect import Dialect
from dialwatch.records.files import read_messages
from dialwatch.records.messages import CallDecoder
from dialwatch.records.stream import CallStream
from dialwatch.records.survey import misreading_of
from dialwatch.river import IntruderLVQ
from dialwatch.settings import settings_from
from dialwatch.settings.shared import Shared
from dialwatch_core.calls import peer_text
from tests.records.conftest import NOON

SOMALIA = "+252612345678"
WHOLESALE = {"bare_numbers": "international"}
PREFIXES = {"dial_prefixes": ["8", "53", "881", "6060#"]}


def table(peers):
    return ["subscriber,start,duration,peer", *(f"trunk,{NOON + i},1,{peer}" for i, peer in enumerate(peers))]


@pytest.mark.parametrize(
    ("settings", "dialled", "read"),
    [
        ({"region": "GB"} | WHOLESALE, "2917123456", "+2917123456"),
        ({"region": "GB"} | WHOLESALE, "29171234567", "+29171234567"),  # unallocated, and still not at home
        ({"region": "GB"} | WHOLESALE, "02079460123", "+442079460123"),
        ({"region": "US"} | WHOLESALE, "9011252612345678", SOMALIA),
        ({"region": "US"} | WHOLESALE, "201", "201"),
        (WHOLESALE, "252612345678", SOMALIA),
        ({"region": "DE", "dial_prefixes": ["9"]} | WHOLESALE, "9607712345", "+9607712345"),
        *(
            ({"region": "US"} | PREFIXES | more, dialled, read)
            for more in ({}, WHOLESALE)
            for dialled, read in [
                ("6060252612345678", SOMALIA),
                ("6060#252612345678", SOMALIA),
                ("8011252612345678", SOMALIA),
                ("88112025550123", "+12025550123"),
                ("812025550123", "+12025550123"),
                ("5312025550123", "+12025550123"),
                ("0115372345678", "+5372345678"),
                ("8201", "8201"),
            ]
        ),
        ({"region": "US"} | PREFIXES, "8005550123", "+18005550123"),
        ({"region": "DE", "dial_prefixes": "8"}, "8030123456", "+4930123456"),
        ({"region": "GB", "dial_prefixes": [7]}, "707700900123", "+447700900123"),
        (PREFIXES, "6060252612345678", SOMALIA),
        *(({"region": "MX"}, old + "5555501234", "+525555501234") for old in ("521", "+521", "044", "045", "01")),
        ({"region": "US"}, "0115215555501234", "+525555501234"),
    ],
)
def test_a_number_is_read_alike_everywhere(calls_in, settings, dialled, read):
    settings = settings_from(settings)
    dialect = settings.dialect
    call = {"subscriber": "201", "start": NOON, "duration": 1, "peer": dialled}
    decoder = CallDecoder(dialect)
    packed = [
        calls.rows["peer"][0] for calls in (decoder.decode([json.dumps(call)], np.zeros(1)).calls, decoder.one(call))
    ]
    numbering = {name: getattr(dialect, name) for name in ("region", "bare_numbers", "dial_prefixes")}
    in_a_file = calls_in(table([dialled]), **numbering)[0].peer
    assert {in_a_file, *(peer_text(int(peer)) for peer in (*packed, Gate(settings)._packed(dialled)))} == {read}


@pytest.mark.parametrize("prefix", ["", "6060", "8"])
@pytest.mark.parametrize("region", ["GB", "US", "DE", None])
def test_the_worlds_numbers_on_a_wholesale_route(calls_in, region, prefix):
    examples = (
        phonenumbers.example_number_for_type(country, phonenumbers.PhoneNumberType.MOBILE)
        for country in sorted(phonenumbers.SUPPORTED_REGIONS)
    )
    numbers = [phonenumbers.format_number(one, phonenumbers.PhoneNumberFormat.E164) for one in examples if one]
    lines = table(prefix + number[1:] for number in numbers)
    calls = calls_in(lines, region=region, dial_prefixes=(prefix,) * bool(prefix), **WHOLESALE)
    assert [call.peer for call in calls] == numbers


@pytest.mark.parametrize(("region", "number"), [("GB", "999"), ("US", "911"), ("AU", "000"), (None, "112")])
def test_an_emergency_number_is_one_behind_any_prefix(calls_in, region, number):
    lines = table(prefix + number for prefix in ("", "8", "40404", "40404#"))
    calls = calls_in(lines, region=region, dial_prefixes=("8", "40404"), bare_numbers="international")
    assert [call.peer for call in calls] == [number] * 4


def test_an_incoming_call_has_no_dial_prefix(calls_in):
    lines = ["subscriber,start,duration,peer,direction", *(f"201,{NOON},1,812025550123,{way}" for way in ("out", "in"))]
    calls = calls_in(lines, region="US", dial_prefixes=("8",))
    assert [call.peer for call in calls] == ["+12025550123", "+812025550123"]


@pytest.mark.parametrize("more", [{}, WHOLESALE])
@pytest.mark.parametrize(
    "dialled", ["911", "8911", "6060911", "6060#112", "sip:6060988@pbx", "60608002221222", "8002221222"]
)
def test_a_call_for_help_passes_behind_any_prefix(dialled, more):
    gate = Gate(settings_from({"region": "US"} | PREFIXES | more))
    assert gate._may_be_for_help(dialled, gate._packed(dialled))
    for raid in "6060252612345678", "8011252612345678", "5372345678":
        assert not gate._may_be_for_help(raid, gate._packed(raid))


def test_a_file_whose_numbers_make_more_sense_the_other_way_is_refused(calls_in):
    rng = random.Random(0)
    eritrea = table([*(f"2917{rng.randrange(10**5, 10**6)}" for _ in range(50)), "33612345678"])
    with pytest.raises(UserError, match=r"line 2: .* \+442917.*--bare-numbers international"):
        calls_in(eritrea, region="GB")
    assert calls_in(eritrea, region="GB", bare_numbers="national")[0].peer.startswith("+442917")
    assert calls_in(eritrea).report.counts == {notes.BARE_NUMBERS: 1}

    messages = [json.dumps({"peer": line.split(",")[-1]}).encode() for line in eritrea]
    assert "bare_numbers" in misreading_of([None, b"junk", *messages], Dialect(region="GB"))

    american = table(f"{area}555{rng.randrange(10**4):04}" for area in (202, 312, 415, 646, 212) * 10)
    assert calls_in(american, region="US")[0].peer.startswith("+1202")
    with pytest.raises(UserError, match="seem to be national"):
        calls_in(american, region="US", **WHOLESALE)


@pytest.mark.parametrize("region", sorted(phonenumbers.SUPPORTED_REGIONS)[::9])
def test_national_numbers_that_lost_their_zero_in_a_spreadsheet_are_not_refused(calls_in, region):
    kinds = phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE
    examples = filter(None, (phonenumbers.example_number_for_type(region, kind) for kind in kinds))
    numbers = [one.national_number + i for one in examples for i in range(3)]
    assert len(calls_in(table(numbers), region=region)) == len(numbers)


def test_a_group_must_agree_on_both():
    def reading(**values):
        return Shared.of(settings_from(values)).reading

    assert reading(**WHOLESALE, dial_prefixes="9,8") == {"bare_numbers": "international", "dial_prefixes": "8,9"}
    assert reading(bare_numbers="national") == reading()


@pytest.mark.parametrize(
    ("leads", "number", "is_a_probe"),
    [
        (["00", "900", "600", "800", "700", "400", "81100", "9900"], "201005550123", True),
        (["7011", "8011", "*011", "99011", "1011", "#00"], "442079460123", True),
        (["", "00", "011", "9011", "900", "810", "9810", "0011"], "970599123456", True),  # others' exit codes
        (["+", "00", "900", "800", "011", "8011"], "33199001234", False),  # a visitor, where the outside line is 8
        (["011", "9011", "+", "00", "900"] * 2, "201005550123", False),  # an owner who fumbles
        (["8011"] * 8, "201005550123", False),  # or who redials
    ],
)
@pytest.mark.parametrize("gap", [7, 8, 9])  # calls to a cheap country are otherwise assessed by lot
def test_one_number_behind_many_prefixes_raises_an_alert(tmp_path, leads, number, is_a_probe, gap):
    rows = [f"201,{NOON + gap * i},0,{lead}{number}" for i, lead in enumerate(leads)]
    (path := tmp_path / "calls").write_text("\n".join(["subscriber,start,duration,peer", *rows]))
    settings = settings_from({"region": "US"})
    sent = [value for _, value in read_messages(path, settings.dialect, pytest.fail)]
    run = Replay(settings.first_model(), settings.criteria, settings.training, False, settings.tariff())
    alerts = []
    run.on_alert = alerts.append
    run.run(iter([CallDecoder(settings.dialect).decode(sent, np.zeros(len(sent))).calls]), (NOON + 100) * 1000, [])
    assert ["probe" in str(alert["reasons"]) for alert in alerts] == [True] * is_a_probe


@pytest.mark.parametrize(
    ("settings", "peers", "found"),
    [
        (WHOLESALE, [f"4040252612345{i}" for i in range(100, 130)], {notes.DIAL_PREFIX: 1}),
        (WHOLESALE | {"dial_prefixes": ["4040"]}, [f"4040252612345{i}" for i in range(100, 130)], {}),
        ({}, [f"900252612345{i}" for i in range(100, 130)], {}),
        ({"region": "US", "dial_prefixes": ["8"]}, ["82025550143", "8011252612345678"], {}),  # and not in Korea
    ],
)
def test_only_a_prefix_that_is_not_listed_is_warned_of(settings, peers, found):
    feed = CallStream(settings_from({"region": "GB"} | settings).dialect)
    feed.add(table(peers), (NOON + 100) * 1000, range(1, len(peers) + 2))
    assert feed.counts == found


def test_a_followed_file_is_warned_of_its_numbers_and_loses_no_call():
    feed = CallStream(Dialect(region="GB"))
    assert feed.add(table(["2917123456"]), NOON * 1000, [1, 2]) == []
    assert (len(feed.release(0)), feed.counts) == (1, {notes.MISPLACED: 1})


def test_river_takes_both():
    model = IntruderLVQ(region="GB", bare_numbers="international", dial_prefixes=["6060"]).clone()
    call = {"subscriber": "201", "start": NOON, "duration": 3600}
    at_risk = [model.at_risk_one(call | {"peer": peer}) for peer in ("60602917123456", "+2917123456", "+442917123456")]
    assert at_risk[0] == at_risk[1] > at_risk[2]
