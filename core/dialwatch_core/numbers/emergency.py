"""Whether a call may be for help, for those who must never refuse one.

No list has every country's lifeboats, poison centres and crisis lines. So this errs far to one side: any short code may
be one, in any way that a caller or a switch may write it. Short codes are no numbers that a fraud abroad earns from.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache

from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata, country_code_for_region

from dialwatch_core.calls import peer_text
from dialwatch_core.numbers.clutter import plainly
from dialwatch_core.numbers.destinations import DESTINATIONS
from dialwatch_core.numbers.dialling import LONGEST_EXTENSION, SERVICE_CODES, own_emergency_numbers
from dialwatch_core.numbers.kinds import INVALID, PREMIUM, Number

_EVERYWHERE = ("112", "911", "999")
_EUROPEAN_HELPLINE = re.compile(r"116\d{3}")
# Shorter codes are not trusted to be premium-rate: the metadata has France's line for battered women, 3919, among them.
_SHORTEST_PREMIUM_CODE = 5

# Crisis lines and poison centres that have whole numbers, by country code. Written from general knowledge.
_WHOLE_HELPLINES = {
    1: "8002221222 8002738255 8007997233 8004224453 8006564673 8006686868 8334564566 8447647669",
    31: "8000113 8000432 8002000",
    32: "70245245 80032123",
    34: "915620420 900202010",
    44: "8001111 800111999 800585858 8082000247 8088005000",
    49: "8001110111 8001110222 8001110333 8000116016",
    61: "1800551800 1800737732 1300224636 1300659467",
    64: "800764766 800543354 800611116",
    353: "1800666666 1800247247 18092166",
}
_BEHIND_AN_AREA_CODE = re.compile(r"[09]?0[1-9]\d{1,4}(?:1922[02]|19240|116117)")  # Germany's ambulances and doctors

# Codes that hide or show the caller id, choose a carrier, or call through a text relay.
_SERVICE_CODES = "|".join([*SERVICE_CODES.values(), "1800[12]|3651|067|1167|1182"])
_BEHIND_A_LEAD = re.compile(rf"(?:[089]|[09]?(?:{_SERVICE_CODES}))\d{{2,6}}|(?:00|9[019]|1)\d{{2,5}}")
_CODE_AND_EMERGENCY = re.compile(rf"[09]?(?:{_SERVICE_CODES})(?:11[02]|911|999|988|116\d{{3}})|(112|911|999)\1\1?")
_ENDS_IN_A_CALL_FOR_HELP = re.compile(r"\d{0,4}(?:112|911|999|988|116\d{3})")
_A_WHOLE_NUMBER = re.compile(r"(?!.*(?:11[02]|911|999|988|116...)$)\+?[0-9]{10,}")

_USER = re.compile(r"""(?:(?:"[^"]*")?[^<]*<)?\s*(?:[a-z]+:)*([^@;>?:]*)""", re.I)
_FEATURE_CODE = re.compile(r"^(?:[*#]{1,2}\d{2,3}[*#]|\*\d\d)")  # such as #31# and *67
_SEPARATORS = re.compile(r"\(0\)|[-./()\s]")


def may_be_for_help(peer: str, number: Number, region: str | None, listed: Collection[str] = ()) -> bool:
    """`peer` is as the switch sent it, and `number` is what it was read as. `listed` are high-cost prefixes.

    So may a peer with no digits, such as urn:service:sos, or the `s` that a dial plan sends by mistake.
    """
    text = plainly(peer).strip()
    user, parts = _dialled(text)
    digits = "".join(parts)
    read = peer_text(int(number.peer)) or ""
    is_whole = read.startswith("+") and number.kind != INVALID
    is_high_cost = number.abroad or number.kind == PREMIUM

    if not digits or digits in _EVERYWHERE:
        return True
    helplines = _helpline_spellings()
    if read in helplines or (not is_high_cost and (digits in helplines or _BEHIND_AN_AREA_CODE.fullmatch(digits))):
        return True
    if _CODE_AND_EMERGENCY.fullmatch(digits) and "+" not in user:
        return True
    if len(digits) <= LONGEST_EXTENSION and is_whole and number.abroad and "phone-context" in text.lower():
        return _is_a_code_behind_its_country(read, number)  # or the end of a whole number, which the context begins
    if digits in _emergency_spellings() or _EUROPEAN_HELPLINE.fullmatch(digits):
        return True
    if len(digits) <= LONGEST_EXTENSION:
        return not (is_whole and is_high_cost) and not _is_premium_code(digits, region, listed)
    if _is_a_code_behind_its_country(read, number) or (not is_whole and _BEHIND_A_LEAD.fullmatch(digits)):
        return True
    # An account's code may come first, and a frightened caller may go on pressing keys.
    is_high_cost_by_chance = read[1:] == digits and "+" not in user and len(parts) == 2  # as 4321#116117 is Austrian
    if len(parts) < 2 or (is_high_cost and not is_high_cost_by_chance):
        return False
    if parts[-1] in _EVERYWHERE or _EUROPEAN_HELPLINE.fullmatch(parts[-1]):
        return True
    is_short = max(map(len, parts)) <= LONGEST_EXTENSION + 2 and min(len(parts[0]), len(parts[-1])) <= LONGEST_EXTENSION
    is_whole_by_chance = len(parts) == 2 and not digits.startswith("0")  # as 54321#3114 is in France
    return (
        not is_high_cost
        and (is_short or parts[0] in _EVERYWHERE)
        and (not is_whole or (is_short and is_whole_by_chance))
    )


def may_call_back(peer: str) -> bool:
    """Whether it may be an emergency service or a crisis line. Unlike `may_be_for_help`, not every short code is."""
    if _A_WHOLE_NUMBER.fullmatch(peer):  # as nearly every peer is, and the gate asks this of them all
        return peer in _helpline_spellings() or peer in _emergency_spellings()
    digits = "".join(_dialled(plainly(peer).strip())[1])
    if digits in _emergency_spellings() or digits in _helpline_spellings() or _CODE_AND_EMERGENCY.fullmatch(digits):
        return True
    return bool(_ENDS_IN_A_CALL_FOR_HELP.fullmatch(digits)) or "sos" in peer.lower()


def emergency_services(region: str | None) -> set[str]:
    """Their own numbers, as a line that is one of them would be named."""
    return {*_EVERYWHERE, *(own_emergency_numbers(region) if region else ())}


def _dialled(text: str) -> tuple[str, list[str]]:
    """The user of an address, and its runs of digits."""
    user = _USER.match(text)
    assert user is not None  # the pattern matches any text
    return user[1], re.findall("[0-9]+", _SEPARATORS.sub("", _FEATURE_CODE.sub("", user[1])))


def without_dial_prefixes(peer: str, prefixes: Collection[str]) -> list[str]:
    """What may have been dialled behind each of the operator's prefixes. A call is for help if any of these is."""
    before, digits = re.split("(?=[0-9+])|$", plainly(peer), maxsplit=1)
    rests = (digits.removeprefix(prefix) for prefix in prefixes if digits.startswith(prefix))
    return [before + rest.lstrip("#*,") for rest in rests if re.match(r"[#*,]*\d", rest)]


def _is_a_code_behind_its_country(read: str, number: Number) -> bool:
    """As in +33196. Some islands' whole numbers are as short."""
    destination = DESTINATIONS[number.destination]
    if not read.startswith("+") or destination.region is None:
        return False
    code = read.removeprefix(f"+{destination.calling_code}")
    metadata = destination.metadata()
    lengths = [length for kind in (metadata.fixed_line, metadata.mobile) if kind for length in kind.possible_length]
    may_be_high_cost = number.kind == PREMIUM or (number.abroad and len(code) in lengths)
    return len(code) <= LONGEST_EXTENSION and (not may_be_high_cost or bool(_EUROPEAN_HELPLINE.fullmatch(code)))


def _is_premium_code(code: str, region: str | None, listed: Collection[str]) -> bool:
    if len(code) < _SHORTEST_PREMIUM_CODE:
        return code in listed
    if any(code[:size] in listed for size in range(3, len(code) + 1)):
        return True
    short = PhoneMetadata.short_metadata_for_region(region) if region else None
    if short is None:
        return False
    is_premium, is_free = (
        re.fullmatch((kind and kind.national_number_pattern) or "", code)
        for kind in (short.premium_rate, short.toll_free)
    )
    return bool(is_premium and not is_free)


@cache
def _emergency_spellings() -> frozenset[str]:
    """Those that the metadata has, which pass even where they are spelled like a whole number."""
    numbers = set()
    international = set()
    for region in SUPPORTED_REGIONS:
        own = {*own_emergency_numbers(region), *_EVERYWHERE}
        numbers |= own
        international |= {f"{country_code_for_region(region)}{number}" for number in own}
    leads = ("", "0", "9", "00", "90", "91", "99", "8", "1", "141", "1470", "18001", "18002")
    exits = {line + code for line in ("", "0", "9") for code in ("", "00", "011", "0011", "810")}
    national = {lead + number for lead in leads for number in numbers}
    return frozenset(national | {code + number for code in exits for number in international})


@cache
def _helpline_spellings() -> frozenset[str]:
    """In E.164, and as they are dialled at home."""
    leads = [line + national for line in ("", "0", "9") for national in ("", "0", "1")]
    return frozenset(
        lead + number
        for code, numbers in _WHOLE_HELPLINES.items()
        for number in numbers.split()
        for lead in (f"+{code}", str(code), *leads)
    )
