"""Guesses at the settings that a file needs, for `inspect` to show. No other command reads a file by a guess."""

import re
from collections.abc import Sequence
from importlib.resources import files

from dialwatch.records import tables
from dialwatch.records.cells import plain_name
from dialwatch.records.dialect import Dialect, split_unit
from dialwatch.records.files.choosing import is_json, json_objects

# Names that exports give to each field, as `plain_name` writes them, the likeliest first.
_USUAL_NAMES = {
    "subscriber": "subscriber extension user userid msisdn line caller callernumber callingnumber callingparty "
    "anumber src source from device number",
    "start": "start starttime startdatetime startedat answertime timestamp datetime calldate calltime date time",
    "duration": "duration billsec talktime callduration seconds secs length",
    "peer": "peer other callee callednumber calledparty dialled dialed diallednumber dialednumber bnumber dst "
    "destination to",
    "direction": "direction calldirection",
    "id": "id callid uniqueid uuid",
    "account": "account accountcode customer tenant",
    "cost": "cost charge price",
    "caller_id": "callerid cli",
    "source_ip": "sourceip srcip",
    "sip_code": "sipcode sipstatus sipresponsecode",
}


def guess_map(lines: Sequence[str], dialect: Dialect) -> dict[str, str]:
    """The fields that seem to have other names than ours."""
    usual = {field: names.split() for field, names in _USUAL_NAMES.items()}
    if is_json(lines):
        names = [name for record in json_objects(lines[:10], dialect) for name in record]
    else:
        names = tables.find_header(lines, [name for names in usual.values() for name in names]).names
    by_plain_name = {_bare_name(name): name.strip() for name in names}
    guesses = {}
    for field, candidates in usual.items():
        if found := [by_plain_name[name] for name in candidates if name in by_plain_name]:
            guesses[field] = found[0]
    if "time" in by_plain_name and guesses["start"] == by_plain_name.get("date"):
        guesses["start"] = f"{by_plain_name['date']}+{by_plain_name['time']}"
    spelled = str if is_json(lines) else plain_name
    return {field: name for field, name in guesses.items() if spelled(name) != spelled(field)}


def _bare_name(name: str) -> str:
    """Without its unit or its zone."""
    return plain_name(re.sub(r"[ _(\[]+(UTC|GMT)\b.*", "", split_unit(name)[0], flags=re.I))


def region_of_zone(timezone: str) -> str | None:
    for line in files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8").splitlines():
        cells = line.split("\t")
        if cells[2:3] == [timezone]:
            return cells[0]
    return None
