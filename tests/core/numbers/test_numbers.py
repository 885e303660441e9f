import random

import phonenumbers
import pytest
from phonenumbers import PhoneMetadata, PhoneNumberFormat, PhoneNumberType

from dialwatch_core.calls import Calls, Texts, pack_peers
from dialwatch_core.numbers.destinations import DESTINATIONS, FIRST_REAL, destination_code, destination_name
from dialwatch_core.numbers.kinds import KIND_NAMES, classify_calls, classify_peer
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peer, normalise_subscriber

REGIONS = sorted(phonenumbers.SUPPORTED_REGIONS)


def described(region, peer, subscriber="201"):
    plan = NumberPlan.of(region)
    calls = Calls.of(Texts.of([subscriber]), 0, 0, Texts.of([normalise_peer(plan, peer)]))
    kinds, destinations, abroad = classify_calls(plan, calls)
    return KIND_NAMES[kinds[0]], destination_code(destinations[0]), bool(abroad[0])


def near_examples(region, rng, types=None):
    """The region's example numbers with their last digits drawn afresh. Some are valid and some are not."""
    for kind in types or sorted(phonenumbers.supported_types_for_region(region)):
        example = phonenumbers.example_number_for_type(region, kind)
        if example:
            digits = phonenumbers.national_significant_number(example)
            for kept in (len(digits) - 2, rng.randrange(1, len(digits))):
                tail = "".join(rng.choices("0123456789", k=len(digits) - kept))
                yield f"+{example.country_code}{digits[:kept]}{tail}"


def e164(number):
    return phonenumbers.format_number(number, PhoneNumberFormat.E164)


def test_kinds_and_countries_agree_with_phonenumbers():
    rng = random.Random(1)
    seen = set()
    for region in REGIONS:
        for text in near_examples(region, rng):
            number = phonenumbers.parse(text)
            if e164(number) != text:
                continue
            found = classify_peer(NumberPlan.of("GB"), int("2" + text[1:]))
            kind, country = KIND_NAMES[found.kind], destination_code(found.destination)
            expected = {PhoneNumberType.PREMIUM_RATE: "premium", PhoneNumberType.UNKNOWN: "invalid"}.get(
                phonenumbers.number_type(number), "foreign"
            )
            if expected != "invalid":
                assert country == phonenumbers.region_code_for_number(number), text
            if expected == "foreign" and country == "GB":
                at_home = {PhoneNumberType.MOBILE: "mobile", PhoneNumberType.TOLL_FREE: "toll-free"}
                expected = at_home.get(phonenumbers.number_type(number), "home")
            assert kind == expected, text
            seen.add(kind)
    assert seen == {"home", "mobile", "toll-free", "premium", "foreign", "invalid"}


def test_what_phonenumbers_tells_a_caller_to_dial_is_read_back_in_every_region():
    rng = random.Random(2)
    everyday = [PhoneNumberType.FIXED_LINE, PhoneNumberType.MOBILE]
    wrong = []
    checked = 0
    for region in REGIONS:
        plan = NumberPlan.of(region)
        for called in [region, rng.choice(REGIONS)]:
            for text in near_examples(called, rng, everyday):
                number = phonenumbers.parse(text)
                if not phonenumbers.is_valid_number(number):
                    continue
                dialled = phonenumbers.format_out_of_country_calling_number(number, region).replace("~", "")
                if sum(c.isdigit() for c in dialled) <= 6:  # as short as an extension
                    continue
                checked += 1
                read = normalise_peer(plan, dialled)
                if read != e164(number) or normalise_peer(plan, read) != read:
                    wrong.append((region, dialled, read, e164(number)))
    assert checked > 1200
    assert not wrong


def test_every_regions_emergency_numbers_are_known():
    for region in REGIONS:
        short = PhoneMetadata.short_metadata_for_region(region)
        if short and short.emergency:
            number = short.emergency.example_number
            assert phonenumbers.is_emergency_number(number, region)
            for spelling in (number, f"9{number}", f"sip:{number}@pbx.example.com", f"{number}#"):
                assert described(region, spelling)[0] == "emergency", (region, spelling)


@pytest.mark.parametrize(
    "prefix", ["+", "011", "9011", "900", "810", "00", "", "+011", "*67011", "1234#", "8011", "1010288011"]
)
@pytest.mark.parametrize("number", ["447700900001", "442079460001", "252612345678", "881612345678"])
def test_every_probing_prefix_leads_abroad(prefix, number):
    assert normalise_peer(NumberPlan.of("US"), prefix + number) == "+" + number


@pytest.mark.parametrize(
    ("region", "number", "spellings"),
    [
        ("US", "+12025550123", ["2025550123", "1 (202) 555-0123", "912025550123", "92025550123", "202.555.0123#"]),
        ("US", "+12025550123", ["tel:+1-202-555-0123", "tel:555-0123;phone-context=+1-202", "2025550123@10.0.0.1"]),
        ("GB", "+447700900123", ["07700 900123", "907700900123", "447700900123", "00447700900123", "7700900123"]),
        ("GB", "+442079460123", ["+44 (0)20 7946 0123", "+4402079460123", "020\u00a07946\u00a00123", "2079460123"]),
        ("GB", "+442079460123", ['"Desk" <sip:02079460123@pbx.example.com;user=phone>;tag=1', "SIP:%2B442079460123@x"]),
        ("GB", "+442079460123", ["'+442079460123", '="02079460123"', "442079460123.0", "%2B442079460123"]),
        ("GB", "+442079460123", ["020 7946 0123 x12", "02079460123;ext=12", "02079460123,,12#", "A <02079460123>"]),
        ("GB", "+442079460123", ["14102079460123", "9147002079460123", "whatsapp:+442079460123"]),
        ("US", "+12025550123", ["*672025550123", "*8212025550123", "101028812025550123"]),
        ("US", "+442079460000", ["4.42079460E+11", "4,4207946E+11", "+442079460***", "011442079460XXX"]),
        ("TR", "+2524012345", ["9002524012345"]),
        ("RU", "+442079460123", ["8~10 44 20 7946 0123"]),
        ("DE", "+442079460123", ["0103300442079460123"]),
        ("DE", "+493023125123", ["030/23125123", "493023125123"]),
        ("DE", "+442079460123", ["000442079460123", "442079460123"]),
        ("AU", "+442079460123", ["0011 44 20 7946 0123", "00011442079460123"]),
        ("IT", "+390212345678", ["02 1234 5678", "+39 02 1234 5678"]),
        ("BR", "+551123456789", ["0 21 11 2345-6789", "(11) 2345-6789"]),
        ("JM", "+18765230123", ["876 523 0123"]),
        ("BB", "+12464123456", ["412 3456"]),
        (None, "+447700900001", ["sip:+447700900001@198.51.100.7:5060", "tel:+44-7700-900001"]),
    ],
)
def test_spellings_of_one_number(region, number, spellings):
    assert [normalise_peer(NumberPlan.of(region), text) for text in spellings] == [number] * len(spellings)


@pytest.mark.parametrize(
    "text", ["", "201", "100234", "*97", "s", "anonymous", "sip:alice@example.com", "é", "u4420794601"]
)
@pytest.mark.parametrize("region", ["US", "GB", "DE", "IT", None])
def test_what_is_no_whole_number_stays(region, text):
    assert normalise_peer(NumberPlan.of(region), text) == text
    assert normalise_subscriber(NumberPlan.of(region), text) == text


@pytest.mark.parametrize(
    ("region", "written", "name"),
    [
        ("GB", "07700 900123", "+447700900123"),
        ("GB", "447700900123", "+447700900123"),
        ("US", "(202) 555-0123", "+12025550123"),
        ("US", "sip:2025550123@pbx.example.com", "+12025550123"),
        ("US", "1000000001", "1000000001"),
        ("US", "'1000000001", "'1000000001"),
        ("GB", "\\+442079460123", "+442079460123"),
        ("GB", "447700900123.0", "+447700900123"),
        ("GB", "02079460123x12", "02079460123x12"),
        ("US", "sip:201@a.example.com;transport=tls", "sip:201@a.example.com"),
        (None, "sip:+12025550123@pbx.example.com;transport=tls", "+12025550123"),
        (None, "+1 202 555 0123", "+1 202 555 0123"),
    ],
)
def test_subscribers(region, written, name):
    assert normalise_subscriber(NumberPlan.of(region), written) == name


@pytest.mark.parametrize(
    ("region", "subscriber", "peer", "expected"),
    [
        ("GB", "201", "202", ("internal", None, False)),
        ("GB", "201", "", ("internal", None, False)),
        ("GB", "201", "0909 879 0123", ("premium", "GB", False)),
        ("GB", "201", "07700900123", ("invalid", "GB", False)),
        ("GB", "201", "00881612345678", ("satellite", None, True)),
        ("GB", "201", "00999123456789", ("invalid", None, True)),
        ("US", "201", "5550123", ("home", "US", False)),
        ("US", "201", "1 876 523 0123", ("foreign", "JM", True)),
        ("US", "201", "1 876 000 0123", ("invalid", "JM", True)),
        ("US", "201", "7779991234567890", ("invalid", None, True)),
        ("CA", "201", "1 800 234 5678", ("toll-free", "CA", False)),
        ("AU", "201", "000", ("emergency", None, False)),
        (None, "201", "999", ("emergency", None, False)),
        (None, "201", "02079460123", ("home", None, False)),
        (None, "201", "+442079460123", ("foreign", "GB", True)),
        (None, "+447700900123", "+442079460123", ("home", "GB", False)),
        (None, "+12025550123", "+14165550123", ("home", "CA", False)),
        (None, "+12025550123", "+18765230123", ("foreign", "JM", True)),
    ],
)
def test_kinds(region, subscriber, peer, expected):
    assert described(region, peer, subscriber) == expected


def test_every_destination_has_a_name():
    names = [destination_name(destination) for destination in range(FIRST_REAL, len(DESTINATIONS))]
    assert len(set(names)) == len(names)
    assert all(len(name) > 3 and not name.startswith("+") for name in names)
    somalia = classify_peer(NumberPlan.of(None), int(pack_peers(*Texts.of(["+252612345678"]))[0]))
    assert destination_name(somalia.destination) == "Somalia"


def test_an_unknown_region_is_refused():
    with pytest.raises(ValueError, match="two-letter"):
        NumberPlan.of("England")


@pytest.mark.parametrize(
    ("region", "exit_code"), [("GB", "00"), ("US", "011"), ("AU", "0011"), ("JP", "010"), ("FR", "00"), (None, "011")]
)
def test_no_dial_string_hides_a_number_abroad(region, exit_code):
    leads = ["", "9", "9,", "9w", "101#", "999#", "*67", "#31#", "12*34*", "1010288", "01013", "trunk"]
    tails = ["", "#", "##", "*1", "p1", "#999", ",,1234#", ";npdi", ";npdi;rn=+4420", "A1", "1" * 9, "1" * 80]
    plan = NumberPlan.of(region)
    for lead in leads:
        if exit_code == "010" and lead in ("1010288", "01013"):
            continue
        for tail in tails:
            for spelling in (f"{lead}{exit_code}252612345678{tail}", f"sip:{lead}{exit_code}252612345678{tail}@pbx"):
                read = normalise_peer(plan, spelling)
                assert read.startswith("+252612345678"), spelling
                assert normalise_peer(plan, read) == read


@pytest.mark.parametrize("region", ["GB", "US", "DE", None])
@pytest.mark.parametrize(
    "spelling",
    [
        *("011252612345678", "900252612345678", "9011252612345678", "810252612345678", "0011252612345678"),
        *("+252612345678;npdi", "9,00,252,612345678", "00252#612345678", "9+252612345678", "%30%30252612345678"),
        *("612345678;phone-context=+252", "tel:0612345678;phone-context=%2B252", "tel:678;phone-context=+252612345"),
        *("sip:00252612345678:secret@pbx", "sip:00252612345678;phone-context=+44@pbx", "\uff10\uff10252612345678"),
    ],
)
def test_spellings_of_a_number_in_somalia(region, spelling):
    assert normalise_peer(NumberPlan.of(region), spelling) == "+252612345678"


@pytest.mark.parametrize(
    ("region", "peer", "expected"),
    [
        ("GB", "0909 879 01231", ("premium", "GB", False)),
        ("GB", "+44909879012311", ("premium", "GB", False)),
        ("GB", "09098790123" + "1" * 20, ("premium", "GB", False)),
        ("GB", "09098790123*1", ("premium", "GB", False)),
        ("GB", "+4400252612345678", ("foreign", "SO", True)),
        ("US", "187652301231", ("foreign", "JM", True)),
        ("US", "2025550123#18765230123", ("foreign", "JM", True)),
        ("US", "5500#2025550123", ("home", "US", False)),
        ("US", "2025550123,,81234567890#", ("home", "US", False)),
        ("US", "5550123,,123456#", ("home", "US", False)),
        ("US", "*98*1234*5678#", ("internal", None, False)),
        ("GB", "999##", ("emergency", None, False)),
        ("GB", "999;phone-context=+44", ("emergency", None, False)),
        ("GB", "2079460123a9f0c3e1b7d24466", ("internal", None, False)),
        (None, "0113 496 0123", ("home", None, False)),
        (None, "9 0116 496 0123", ("home", None, False)),
        (None, "030/23125123", ("home", None, False)),
        (None, "+0252612345678", ("invalid", None, True)),
        (None, "810 555 0123", ("home", None, False)),
        (None, "2025550123,,81234567890#", ("home", None, False)),
        *((region, "9" * size, ("invalid", None, True)) for region in ("GB", None) for size in (15, 18, 99)),
        *((region, "101#" + "9" * 16 + "#1", ("invalid", None, True)) for region in ("GB", None)),
    ],
)
def test_surplus_digits_and_codes(region, peer, expected):
    assert described(region, peer) == expected


def test_with_no_region_everyday_national_numbers_stay_at_home():
    rng = random.Random(3)
    abroad = []
    for region in REGIONS:
        for text in near_examples(region, rng, [PhoneNumberType.FIXED_LINE, PhoneNumberType.MOBILE]):
            number = phonenumbers.parse(text)
            dialled = phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)
            if phonenumbers.is_valid_number(number) and described(None, dialled)[2]:
                abroad.append(dialled)
    assert not abroad
