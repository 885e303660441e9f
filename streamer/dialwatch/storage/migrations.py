"""From each earlier format version to the next. Nothing else in dialwatch reads an earlier format's content.

A step takes the kind of record and its MessagePack, and returns the MessagePack of the next version. It must use
nothing from the core, which moves on while the old format does not. Records are migrated as they are read, and are
written in the present format when they next change.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import msgpack

from dialwatch.storage.arrays import CellNames, read_array, storable

Content = dict[str, Any]


def migrate(kind: str, data: memoryview, version: int) -> bytes:
    """The MessagePack of a record of an earlier version, as the present version would have it."""
    for step in _STEPS[version - 1 :]:
        data = memoryview(step(kind, data))
    return bytes(data)


# From format 1 to 2. Cells gain their names, times their units, calls their cost, and clocks a census.

_GAPS_1 = ("15s", "1m", "5m", "1h", "long")
_COUNTED_1 = {
    "minute": "00 01 10 11",
    "gaps": " ".join(f"{first}_{second}" for first in _GAPS_1 for second in _GAPS_1),
    "duration": "unanswered under_10s under_30s under_90s under_5m under_20m longer",
    "direction": "out out_unanswered into into_unanswered",
    "peers": "out_known out_new in_known in_new",
    "hours": "from_00 from_04 from_08 from_12 from_16 from_20",
    "destination": "home foreign list_1 list_2 list_3",
    "concurrency": "alone one two more",
    "outgoing": "unanswered under_10s under_30s under_90s under_5m under_20m longer",
}
_CHANGE_1 = {
    "pace": "past day",
    "duration": "usual unusual",
    "peers": "usual unusual",
    "hours": "usual unusual",
    "destination": "usual unusual",
}
_LATEST_1 = {
    "lengths": "unanswered under_10s under_30s under_90s under_5m under_20m longer missed taken",
    "pauses": "overlap 15s 1m 5m 1h long",
    "parties": "home_known home_new away_known away_new in_known in_new",
}
_SPANS_1 = {"window": _COUNTED_1, "day": _COUNTED_1, "change": _CHANGE_1, "latest": _LATEST_1}
_CELL_NAMES_1: CellNames = tuple(
    (f"{span}.{name}", cells) for span, histograms in _SPANS_1.items() for name, cells in histograms.items()
)
_CLOCK_WORDS_ADDED = 136  # at 0, they say that no leap is on trial and no line has been heard
_CHANNELS_1 = (*_COUNTED_1, "change", "latest")


def _from_format_1(kind: str, data: memoryview) -> bytes:
    content = msgpack.decode(data, ext_hook=read_array)
    if mend := _MEND_1.get(kind):
        mend(content)
    return msgpack.encode(storable(content, _CELL_NAMES_1))


def _rename(content: Content, **new_names: str) -> None:
    for old, new in new_names.items():
        content[new] = content.pop(old)


def _name_weights_1(codebook: Content | None, shape: Content) -> None:
    """A codebook had a weight for each histogram that its shape used, in the order of the cells."""
    if codebook is None:
        return
    channels = shape["channels"]
    has_last_day = shape["window_minutes"] > 1440 and channels != ["minute"]
    codebook["histograms"] = []
    for span, histograms in _SPANS_1.items():
        if has_last_day or span in ("window", "latest"):
            for name in histograms:
                channel = name if histograms is _COUNTED_1 else span
                if channel in channels:
                    codebook["histograms"].append(f"{span}.{name}")


def _model_1(model: Content) -> None:
    _name_weights_1(model["codebook"], model["shape"])


def _learner_1(ledger: Content) -> None:
    _rename(ledger["progress"], taints="withdrawn")
    _name_weights_1(ledger["progress"]["origin"], ledger["shape"])


def _ledger_1(ledger: Content) -> None:
    _rename(ledger, book="alerting")
    for manifest in ledger["snapshots"]:
        manifest["clock"] = np.pad(manifest["clock"], (0, _CLOCK_WORDS_ADDED))
    _rename(ledger["alerting"], spending="budget", began="began_ms")
    _rename(
        ledger["alerting"]["budget"], by_day="spent_by_day", bar="threshold", sunk_at="sunk_ms", risen_at="risen_ms"
    )


def _incident_1(incident: Content) -> None:
    _rename(incident, at="at_ms")
    incident["channels"] = _CHANNELS_1


def _example_1(example: Content) -> None:
    """It kept no calls, so it has no counts for a channel that is added later."""
    _rename(example, moment="moment_ms", known="known_ms", prior="score_before")
    example["channels"] = _CHANNELS_1


def _sample_1(sample: Content) -> None:
    sample["channels"] = _CHANNELS_1


def _command_1(command: Content) -> None:
    _rename(command, until="until_ms")


def _report_1(report: Content) -> None:
    for answer in report["answers"]:
        if answer["example"]:
            _example_1(answer["example"])
    if report["sample"]:
        _sample_1(report["sample"])
    if report["command"]:
        _command_1(report["command"])


def _calls_1(part: Content) -> None:
    columns = part["columns"]
    _rename(columns, start="start_ms", duration="duration_ms")
    columns["cost"] = np.full(len(columns["start_ms"]), -1, np.float32)  # not rated by the switch


# By kind of record. Each takes the content as maps, lists and arrays, and changes it in place.
_MEND_1 = {
    "model": _model_1,
    "learner": _learner_1,
    "ledger": _ledger_1,
    "incident": _incident_1,
    "example": _example_1,
    "sample": _sample_1,
    "command": _command_1,
    "report": _report_1,
    "calls": _calls_1,
}

# From format 2 to 3. Incidents on ranges and accounts take the form of those on lines, with what they have
# cost spread evenly over their hours. An open incident on a line gets its attack with its next sign.

_HOUR_MS_2 = 3_600_000
_FIRST_LIKENESS_3 = 48  # its cell

# Sightings become rows of an array, and a subject's calls and daily counts are left for the watch to count.
_SIGHTING_2 = (
    "end_ms known_ms duration_ms line key partition account number incoming abroad rate cost new_number "
    "new_destination ident cost_before"
)
_FIELDS_3 = (
    ("start_ms end_ms known_ms", "<i8"),
    ("key peer caller_id", "<u8"),
    ("cost cost_before", "<f8"),
    ("name_at number customer", "<i8"),
    ("back", "(3,)<i4"),
    ("rate", "<f4"),
    ("ident caller owner partition", "<u4"),
    ("name_size account_size", "<u2"),
    ("to marked sort told_as incoming abroad new_number new_destination rated is_up is_arrival", "u1"),
)
_SIGHTING_3 = np.dtype([(name, kind) for names, kind in _FIELDS_3 for name in names.split()], align=True)
_TO_2 = {"range": 1, "destination": 2, "account": 4}
_SUMS_2 = {
    "range": {"newcomers": 3, "rung": 5},
    "destination": {"spend": 0, "usual_spend": 2, "arrivals": 3, "company": 4, "rung": 5, "usual_rung": 6, "talks": 7},
    "account": {"spend": 0, "new_spend": 2},
}


def _from_format_2(kind: str, data: memoryview) -> bytes:
    if kind == "model":
        return _model_2(data)
    if kind in ("incident", "example", "report", "learner"):
        return _with_likeness_2(kind, data)
    if kind not in ("range", "destination", "account", "pulse", "sightings"):
        return bytes(data)
    content = msgpack.decode(data)
    if kind == "pulse":
        content["standings"] = [standing for standing in content["standings"] if standing["held_by"]]
    elif kind == "sightings":
        calls = [(call, _TO_2["range"] | _TO_2["destination"]) for call in content.pop("of_ranges")]
        content |= _sightings_2(calls + [(call, _TO_2["account"]) for call in content.pop("of_accounts")], 0)
    else:
        content["uncounted"] = _uncounted_2(kind, content)
        content["spells"] = [_spell_2(old, kind, content["name"]) for old in content.pop("incidents")]
    return msgpack.encode(content)


def _sightings_2(calls: list[tuple[list[Any], int]], told_as: int) -> Content:
    """Each call is a list of fields, and comes with what it counts for."""
    rows = np.zeros(len(calls), _SIGHTING_3)
    names = bytearray()
    for row, (call, to) in zip(rows, calls, strict=True):
        old: Content = {"ident": 0, "cost_before": 0.0} | dict(zip(_SIGHTING_2.split(), call, strict=False))
        line, account, number = old.pop("line").encode(), old.pop("account").encode(), old.pop("number")
        old["start_ms"] = old["end_ms"] - old.pop("duration_ms")
        old |= {"peer": int(f"2{number[1:]}") if number else 0, "to": to, "told_as": told_as}
        for name, value in (
            old | {"name_at": len(names), "name_size": len(line), "account_size": len(account)}
        ).items():
            row[name] = value
        names += line + account
    return {"sightings": rows.tobytes(), "names": bytes(names)}


def _uncounted_2(kind: str, old: Content) -> Content:
    counts = old | old.get("crowding", {})
    return _sightings_2([(call, _TO_2[kind]) for call in old.pop("calls")], 1) | {
        "days": {place: counts[name] for name, place in _SUMS_2[kind].items()},
        "attacked_days": old.get("attacked_days", []),
        "first_calls": old.get("first_calls", {}),
    }


def _model_2(data: memoryview) -> bytes:
    """Fraud prototypes that were quiet raised no alert. A threshold stands in, until a learner finds a better one."""
    model = msgpack.decode(data)
    if model["codebook"] and model["codebook"].get("quiet"):
        model["threshold"] = 0.8
    return msgpack.encode(model)


def _with_likeness_2(kind: str, data: memoryview) -> bytes:
    """Evidence gains that trait, with no weight. A learner teaches its verdicts to the prototypes that describe it."""
    content = msgpack.decode(data)
    if kind == "learner":
        content["progress"]["intruders_stale"] = True
    for holder in [answer["example"] for answer in content["answers"]] if kind == "report" else [content]:
        if evidence := holder and holder.get("evidence"):
            evidence["traits"].append("likeness")
            for name, value in {"values": _FIRST_LIKENESS_3, "weights": 0, "owner": 0}.items():
                old = read_array(evidence[name].code, memoryview(evidence[name].data))
                evidence[name] = storable(np.pad(old, ((0, 0), (0, 1)), constant_values=value))
    return msgpack.encode(content)


def _spell_2(old: Content, kind: str, name: str) -> Content:
    incident = {
        **{field: old[field] for field in ("id", "cause", "at_ms", "at_risk")},
        "subscriber": old["line"],
        "state": "open" if old["is_open"] else "closed",
        "alarmed_ms": old["last_ms"],
        "channels": [],
        "kind": "account" if kind == "account" else "range",
        "name": name,
        "account": name if kind == "account" else None,
    }
    hours = range(old["since_ms"] // _HOUR_MS_2, max(old["since_ms"], old["last_ms"]) // _HOUR_MS_2 + 1)[-1000:]
    spell = {field: old[field] for field in ("since_ms", "first_ms", "key", "partition")}
    return spell | {"incident": incident, "hours": {hour * _HOUR_MS_2: old["spent"] / len(hours) for hour in hours}}


# The first step leads from version 1, the second from version 2, and so on.
_STEPS = (_from_format_1, _from_format_2)
