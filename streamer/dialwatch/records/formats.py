"""How switches write call records. A format is data: to add one, add an entry to FORMATS."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from dialwatch.records.faults import Fault, quoted


@dataclass(frozen=True)
class Layout:
    """The columns of a file without a header. The optional ones may be cut off at the end."""

    columns: Sequence[str]
    optional: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [*self.columns, *self.optional]


@dataclass(frozen=True)
class Format:
    """Where a switch keeps each field. `start` is the attempt, and `answer` replaces it if there was talk."""

    fields: Mapping[str, str]
    shape: Mapping[str, str]  # patterns that every record fits, and another switch's do not
    answer: str | None = None  # empty or 0 when nobody answered
    talk_if: tuple[str, str] | None = None  # a field, and the one value that means talk
    inbound: Sequence[str] = ()  # directions in which the subscriber is the called party
    skip_if: Mapping[str, str] = field(default_factory=dict)  # patterns of records that are no calls
    layouts: Sequence[Layout] = ()  # none if the file names its fields
    json: bool = False
    url_encoded: bool = False

    def fits(self, record: Mapping[str, Any]) -> bool:
        return all(_matches(pattern, record, path) for path, pattern in self.shape.items())

    def name_cells(self, cells: Sequence[str]) -> dict[str, str] | None:
        """A headerless row by name, under the first layout that fits it."""
        for layout in self.layouts:
            if len(cells) >= len(layout.columns) and not any(cells[len(layout.names) :]):
                record = dict(zip(layout.names, cells, strict=False))
                if self.fits(record):
                    return record
        return None

    def call(self, record: Mapping[str, Any], fields: Mapping[str, str]) -> list[str] | None:
        """Subscriber, start, duration, peer, direction and id; None for a record that is no call."""
        if any(_matches(pattern, record, path) for path, pattern in self.skip_if.items()):
            return None
        # name_cells has tested a headerless row already.
        for path, pattern in () if self.layouts else self.shape.items():
            if not _matches(pattern, record, path):
                found = quoted(look_up(record, path))
                raise Fault("wrong_format", f"{path} is {found}, which this format never writes")
        call = {ours: self._text(record, theirs) for ours, theirs in fields.items()}
        answer = self._text(record, self.answer) if self.answer else call["start"]
        if answer in ("", "0") or (self.talk_if and self._text(record, self.talk_if[0]) != self.talk_if[1]):
            call["duration"] = "0"
        else:
            call["start"] = answer
        if self.inbound and call["direction"] in self.inbound:
            call["subscriber"], call["peer"], call["direction"] = call["peer"], call["subscriber"], "in"
        elif self.inbound:
            call["direction"] = "out"
        return [call.get(name, "") for name in ("subscriber", "start", "duration", "peer", "direction", "id")]

    def _text(self, record: Mapping[str, Any], path: str) -> str:
        value = look_up(record, path)
        if isinstance(value, dict | list | bool):
            raise Fault("unreadable_field", f"{path} is neither text nor a number")
        text = "" if value is None else str(value).strip()
        return unquote(text) if self.url_encoded else text


def look_up(record: Any, path: str, lists: bool = True) -> Any:
    """The value at a dotted path, or None. A list on the way stands for its last item."""
    for key in path.split("."):
        if lists and type(record) is list and record:
            record = record[-1]
        if type(record) is not dict and not isinstance(record, Mapping):
            return None
        record = record.get(key)
    return record


def _matches(pattern: str, record: Mapping[str, Any], path: str) -> bool:
    value = look_up(record, path)
    text = "" if value is None else "{}" if isinstance(value, dict | list) else str(value).strip()
    return re.fullmatch(pattern, text) is not None


_SECONDS = r"\d+([.,]\d+)?"
_TIME = r"\d.*\d:\d\d.*"
_ASTERISK_CALL = "channel dstchannel lastapp lastdata start answer end duration billsec disposition amaflags"
_FREESWITCH = (
    "caller_id_name caller_id_number destination_number context start_stamp answer_stamp end_stamp "
    "duration billsec hangup_cause uuid bleg_uuid accountcode read_codec write_codec"
)

FORMATS = {
    "asterisk": Format(
        layouts=[
            Layout(  # cdr_csv
                f"accountcode src dst dcontext clid {_ASTERISK_CALL}".split(),
                optional=["uniqueid", "userfield", "peeraccount", "linkedid", "sequence"],
            ),
            Layout(  # cdr_custom
                f"clid src dst dcontext {_ASTERISK_CALL} accountcode uniqueid userfield sequence".split()
            ),
        ],
        shape={"start": _TIME, "billsec": _SECONDS, "disposition": r"[A-Z][A-Z ]+"},
        fields={"subscriber": "src", "peer": "dst", "start": "start", "duration": "billsec", "id": "uniqueid"},
        answer="answer",
        talk_if=("disposition", "ANSWERED"),
    ),
    "freeswitch": Format(
        layouts=[Layout(_FREESWITCH.split())],
        shape={"start_stamp": _TIME, "billsec": _SECONDS, "hangup_cause": r"[A-Z][A-Z_]+"},
        fields={
            "subscriber": "caller_id_number",
            "peer": "destination_number",
            "start": "start_stamp",
            "duration": "billsec",
            "id": "uuid",
        },
        answer="answer_stamp",
    ),
    "freeswitch-json": Format(
        json=True,
        url_encoded=True,
        shape={"variables.start_epoch": r"\d+", "variables.answer_epoch": r"\d+"},
        fields={  # callflow runs from the newest step to the oldest, which has the number as dialled
            "subscriber": "callflow.caller_profile.caller_id_number",
            "peer": "callflow.caller_profile.destination_number",
            "start": "variables.start_epoch",
            "duration": "variables.billsec",
            "id": "variables.uuid",
        },
        answer="variables.answer_epoch",
        skip_if={  # a B leg names the leg that made it
            "variables.originating_leg_uuid": ".+",
            "variables.originator": ".+",
            "variables.ent_originate_aleg_uuid": ".+",
            "callflow.caller_profile.originator": ".+",
        },
    ),
    "cucm": Format(
        shape={"dateTimeOrigination": r"\d+", "dateTimeConnect": r"\d+"},
        fields={
            "subscriber": "callingPartyNumber",
            "peer": "finalCalledPartyNumber",
            "start": "dateTimeOrigination",
            "duration": "duration",
            "id": "pkid",
        },
        answer="dateTimeConnect",
        skip_if={"dateTimeOrigination": "INTEGER"},  # the row of SQL types
    ),
    "twilio": Format(
        json=True,
        shape={"sid": ".+", "status": ".+", "direction": "inbound|outbound.*|trunking-.*"},
        fields={
            "subscriber": "from",
            "peer": "to",
            "start": "start_time",
            "duration": "duration",
            "direction": "direction",
            "id": "sid",
        },
        talk_if=("status", "completed"),
        inbound=["inbound", "trunking-originating"],
        skip_if={"status": "queued|initiated|ringing|in-progress"},
    ),
}
