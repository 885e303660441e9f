"""The gate's decisions, with no Kafka."""

import json

import numpy as np
import pytest
from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata

from dialwatch.blocks.gate import Gate, Question, blocked_caller_id
from dialwatch.blocks.table import BlockTable
from dialwatch.records.messages import CallDecoder
from dialwatch.settings import settings_from
from dialwatch.storage.blocks import Block
from dialwatch_core.calls import NEVER_MS, Texts, pack_peers, peer_text
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peer, normalise_peers, normalise_subscriber, normalise_subscribers


def refused(region, peers, all_calls, kind="line", target="201", **settings):
    gate = Gate(settings_from({"region": region, **settings}))
    gate.table = BlockTable()
    gate.table.apply("block/a", Block("a", kind, target, 0, NEVER_MS, "ana", all_calls=all_calls))
    return [peer for peer in peers if gate.decide(Question("201", peer), 0).outcome == "refused"]


@pytest.mark.parametrize(
    ("region", "country", "codes"),
    [
        ("FR", "33", ["196", "3114", "3919", "15", "116000"]),
        ("ES", "34", ["061", "062", "016", "024"]),
        ("US", "1", ["988", "911", "211", "933"]),
        ("GB", "44", ["999", "111", "105", "18000", "116123"]),
        ("DE", "49", ["110", "116117"]),
        ("AU", "61", ["000", "106", "131114"]),
        ("IN", "91", ["14416", "1098"]),
    ],
)
@pytest.mark.parametrize("has_region", [True, False])
def test_a_short_code_passes_a_block_of_all_calls_in_any_spelling(region, country, codes, has_region):
    forms = ["{}", "9{}", "0{}", "9,{}", "{}#", "{}##", "*67{}", "#31#{}", "54321#{}", "sip:{}@pbx", "{};npdi"]
    forms += [f"+{country}{{}}", f"tel:{{}};phone-context=+{country}", '"Desk 2079460123" <sip:{}@10.0.0.1:5060>']
    peers = [form.format(code) for code in codes for form in forms]
    assert refused(region if has_region else None, peers, all_calls=True) == []


@pytest.mark.parametrize("region", ["GB", "US", None])
def test_what_may_stand_for_a_call_for_help_passes(region):
    peers = ["s", "", "h", "sos", "urn:service:sos.fire", "sip:sos@192.168.100.200", "%39%31%31", "\u0661\u0661\u0662"]
    peers += [
        "9119111",
        "911,,1234567",
        "12345678#112",
        "2025550123#911",
        "18001999",
        "141999",
        "141116123",
        "0033196",
        "202",
    ]
    assert refused(region, peers, all_calls=True) == []


@pytest.mark.parametrize(
    ("region", "peers"),
    [
        ("GB", ["0800 1111", "908001111", "+448001111", "0800 111 999", "9 18001 116123", "999999999", "112112112"]),
        ("US", ["1-800-222-1222", "8002221222", "918002738255", "1010288911", "91010288988"]),
        ("DE", ["0800 111 0 111", "030 19222", "089 19240", "01013112", "0100 13 110"]),
        ("NL", ["0800-0113"]),
        ("AU", ["1300 224 636", "1800 55 1800"]),
    ],
)
def test_helplines_with_whole_numbers_and_codes_behind_a_carrier_pass(region, peers):
    assert refused(region, peers, all_calls=True) == refused(None, peers, all_calls=True) == []


def test_every_regions_own_short_examples_pass():
    for region in sorted(SUPPORTED_REGIONS)[::4]:
        if short := PhoneMetadata.short_metadata_for_region(region):
            codes = [kind.example_number for kind in (short.emergency, short.toll_free) if kind and kind.example_number]
            assert refused(region, [lead + code for code in codes for lead in ("", "9")], all_calls=True) == [], region


def test_a_short_code_that_is_known_to_be_premium_rate_does_not():
    assert refused("FR", ["118712", "3919"], all_calls=True) == ["118712"]
    listed = {"prefixes": ["118", "3680", "1", "999"]}
    assert refused("GB", ["118118", "3680", "111", "999"], all_calls=False, ceilings=listed) == ["118118", "3680"]


PRICED = [
    *("101#00252612345678", "999#00252612345678", "112,00252612345678", "00252612345678#999", "9,00252612345678"),
    *("+252612345678;npdi", "612345678;phone-context=+252", "tel:101;phone-context=+252612345", "00252612345678##"),
    *("1010288011252612345678", "0101300252612345678", "00252612345678*1", "00252612345678p1", "011252612345678"),
    *("00252612345678" + "1" * 99, "00252612345678;x=urn:service:sos", '"urn:service:sos" <sip:00252612345678@pbx>'),
    *('"a<112>" <sip:+252612345678@pbx>', "9:00252612345678", "9a00252612345678", "00_252612345678", "9=+252612345678"),
    *("SIP/carrier1/00252612345678", "sofia/gateway/gw1/011252612345678", "PJSIP/00252612345678@gw1"),
]


@pytest.mark.parametrize("region", ["GB", "US", "DE", None])
def test_no_spelling_passes_a_block(region):
    unplaced = ["7" * 30, "x9999991234567890", "+6834002", "9+68221234"]
    assert refused(region, PRICED + unplaced, all_calls=False) == PRICED + unplaced
    assert refused(region, PRICED, all_calls=True, kind="range", target="+25261") == PRICED


@pytest.mark.parametrize("region", ["GB", None])
def test_home_calls_are_refused_only_by_a_block_of_all_calls(region):
    peers = ["02079460123", "101#02079460123", "902079460123", "02079460123,,12#", "0113 496 0123"]
    assert refused(region, peers, all_calls=False) == []
    assert refused(region, peers, all_calls=True) == peers


@pytest.mark.parametrize("region", ["GB", "US", "DE", None])
def test_the_workers_read_every_such_spelling_as_the_number(region):
    plan = NumberPlan.of(region)
    assert [peer for peer in PRICED if not normalise_peer(plan, peer).startswith("+25261")] == []
    names = ["SEP001122334455", "20240101_1234567", "12345a6789012345", "SIP/2001", "sip:201@a"]
    assert [peer for peer in names if normalise_peer(plan, peer).startswith("+")] == []


@pytest.mark.parametrize(
    ("region", "peer", "number"),
    [
        ("DE", "0088213012345", "+88213012345"),
        ("DE", "00088213012345", "+88213012345"),
        ("GB", "0025224024", "+25224024"),
        ("US", "0112521872", "+2521872"),
    ],
)
def test_an_unallocated_number_behind_the_exit_code_is_not_at_home(region, peer, number):
    assert normalise_peer(NumberPlan.of(region), peer) == number


def gate_with(region="GB", kind="line", **narrowing):
    gate = Gate(settings_from({"region": region}))
    gate.table = BlockTable()
    gate.table.apply("block/a", Block("a", kind, "gw", 0, NEVER_MS, "ana", all_calls=True, **narrowing))
    return lambda peer, shown, line="gw", **more: gate.decide(Question(line, peer, caller_id=shown, **more), 0).outcome


def test_a_narrow_block_refuses_only_its_part_of_its_trunk():
    caller, other, vietnam, france = "+447700900123", "+447700900124", "0084912345678", "+33612345678"
    calls = [(peer, shown) for peer in (vietnam, france) for shown in (caller, other, "")]
    for narrowing, expected in (
        ({"caller_id": caller}, [(vietnam, caller), (france, caller)]),
        ({"destination": "+84"}, calls[:3]),
        ({"caller_id": caller, "destination": "+84"}, [(vietnam, caller)]),
    ):
        for kind, named in (("line", {}), ("account", {"line": "201", "account": "gw"})):
            outcome = gate_with(kind=kind, **narrowing)
            assert [call for call in calls if outcome(*call, **named) == "refused"] == expected
            assert outcome(vietnam, caller, line="another") == "allowed"
            assert {outcome(peer, caller, **named) for peer in ("999", "112", "urn:service:sos")} == {"emergency"}


@pytest.mark.parametrize("region", ["GB", "US", None])
def test_a_caller_id_is_blocked_as_typed_or_as_an_alert_shows_it_and_as_the_workers_read_it(region):
    spellings = ["+447700900123", "00447700900123", "07700 900123", '"A" <sip:+447700900123@gw>', "tel:+44-7700-900123"]
    spellings += ["00030311816439", "000098906", "12345", "anonymous", "sip:anonymous@anonymous.invalid", "2025550123"]
    dialect = settings_from({"region": region}).dialect
    call = {"subscriber": "gw", "start": 1_768_500_000, "duration": 1}
    records = [json.dumps(call | {"caller_id": text}).encode() for text in spellings]
    hashes = CallDecoder(dialect).decode(records, np.zeros(len(records), np.int64)).calls.rows["caller"]
    assert hashes.all()
    for text, its_hash in zip(spellings, hashes, strict=True):
        shown = peer_text(int(pack_peers(*Texts.of([normalise_peer(dialect.plan_of_callers, text)]))[0]))
        for typed in (text, shown):
            outcome = gate_with(region, caller_id=blocked_caller_id(dialect.plan_of_callers, typed))
            assert [outcome("+33612345678", other) == "refused" for other in spellings] == (hashes == its_hash).tolist()


@pytest.mark.parametrize("region", ["GB", "US", "DE", None])
def test_one_number_is_read_as_it_is_in_a_batch(region):
    rng = np.random.default_rng(0)
    leads = rng.choice(["", "+", "0", "00", "9", "011", "+44", "1", "900"], 600)
    texts = [lead + "".join(map(str, rng.integers(10, size=rng.integers(1, 22)))) for lead in leads]
    plan = NumberPlan.of(region)
    for one, many in ((normalise_peer, normalise_peers), (normalise_subscriber, normalise_subscribers)):
        data, offsets = many(plan, Texts.of(texts))
        assert [one(plan, text) for text in texts] == [
            part.tobytes().decode() for part in np.split(data, offsets[1:-1])
        ]
