"""How switches write call records. A format is data: to add one, add an entry to FORMATS."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from dialwatch.records import notes
from dialwatch.records.faults import Fault, quoted

# The attribute of a Format that `--map` replaces for each field of a call.
MAPPED = {
    "subscriber": "caller",
    "start": "dial_time",
    "duration": "talk_seconds",
    "peer": "dialled",
    "direction": "direction",
    "id": "id",
    "account": "account",
    "cost": "cost",
    "caller_id": "caller_id",
    "source_ip": "source_ip",
    "sip_code": "sip_code",
}


class Test(NamedTuple):
    """Whether all of a column's text fits a pattern, which both Python and RE2 must understand."""

    column: str
    pattern: str

    def passes(self, row: Mapping[str, str]) -> bool:
        return re.fullmatch(self.pattern, first_value(row, self.column)) is not None


class BLeg(NamedTuple):
    """How to read the legs that the switch dials, where only they show a forward. The others are skipped."""

    test: Test
    gateway: str  # is set if the leg goes to one
    redirected_from: str  # the number that the call had before
    a_leg_channel: str
    a_leg_dialled: str

    @property
    def columns(self) -> list[str]:
        return [self.test.column, self.gateway, self.redirected_from, self.a_leg_channel, self.a_leg_dialled]


@dataclass(frozen=True)
class Layout:
    """The columns of a file without a header. The optional ones may be cut off at the end."""

    columns: str
    optional: str = ""

    @cached_property
    def names(self) -> list[str]:
        return f"{self.columns} {self.optional}".split()

    def holds(self, cells: Sequence[str]) -> bool:
        return len(cells) >= len(self.columns.split()) and not any(cells[len(self.names) :])


@dataclass(frozen=True, kw_only=True)
class Format:
    """Where a switch keeps each fact about a leg.

    A column is named as in the header, in a layout, or by its dotted path in JSON. `a|b` means the first of the two
    that has a value. A fact that the switch does not write is left empty.
    """

    # Recognising the records.
    shape: Sequence[Test]  # every record passes these, and another switch's records do not
    layouts: Sequence[Layout] = ()  # for files without a header
    skip_if: Mapping[Test, str] = field(default_factory=dict)  # records that are no calls, each with its note
    keep_only: Sequence[Test] = ()  # in a stream of events of many kinds, those that pass one are read
    json: bool = False  # the switch writes JSON, so a topic can carry its records
    url_encoded: bool = False
    applies_to_maps: bool = False  # a file with these columns would be misread through `--map` alone

    # Time.
    dial_time: str
    answer_time: str = ""  # empty or 0 when nobody answered
    talk_seconds: str
    total_seconds: str = ""  # from dialling to the end
    answered_if: Test | None = None  # without this test, the answer time decides
    id_has_epoch: bool = False  # the id ends like 1710410400.17, with the time at which its channel was made
    microseconds: bool = False  # times are microseconds since the epoch

    # Calls in progress. A record that passes neither test is a finished call.
    start_if: Test | None = None
    answer_if: Test | None = None

    # Numbers and money.
    caller: str
    dialled: str
    number_prefix: str = ""  # stands before some numbers, and is no part of them
    masked_numbers: bool = False  # the last digits may be stars
    id: str
    account: str = ""
    cost: str = ""
    negative_cost: bool = False

    # Signalling.
    caller_id: str = ""  # the number that an outgoing call showed, which need not be its `caller`
    source_ip: str = ""
    sip_code: str = ""

    # Which legs belong together. A format has one of the first three, or none if each record is a call.
    call_id: str = ""  # shared by all legs of a call
    next_leg: str = ""  # the id of the leg that this one made
    parent_call: str = ""  # the id of the call that made this one; both stay calls
    relay: str = ""  # a pattern for channels that only pass a call on to another leg

    # Which end is inside. A switch writes either a direction, or channels that the `trunks` setting can name.
    direction: str = ""
    inbound: str = ""  # a pattern for the directions of incoming calls
    origin: Sequence[str] = ()  # the columns that say where a leg came from
    target: Sequence[str] = ()  # and where it went
    numbered_channels: bool = False  # each channel ends in a serial number, as PJSIP/201-0000001a does
    renamed_channel: str = ""  # a pattern for what is added to a channel's name in a transfer, which then ends in >
    endpoint: str = ""  # a pattern that finds the group `line` in an origin or target
    trunk_name: str = "(?P<name>[^/]+)"  # a pattern that finds the group `name`, should that end be a trunk
    originated_if: Test | None = None  # the switch itself dialled the origin, which so is the target

    # Who pays, where the switch says so.
    line: str = ""  # whatever the direction
    own_caller: str = ""  # a pattern for callers that are lines, although the switch calls their calls incoming
    origin_line: str = ""
    target_line: str = ""
    forwarder: str = ""
    forwarded_if: Test | None = None
    dial_string: str = ""  # holds the number that was sent to the trunk
    b_leg: BLeg | None = None

    @property
    def joins_legs(self) -> bool:
        return bool(self.call_id or self.next_leg or self.parent_call)

    @cached_property
    def columns(self) -> list[str]:
        """Every column that is read."""
        tests = [*self.shape, *self.skip_if, self.answered_if, self.originated_if, self.forwarded_if]
        tests += [*self.keep_only, self.start_if, self.answer_if]
        named = [getattr(self, fact) for fact in MAPPED.values()]
        named += [test.column for test in tests if test]
        named += [self.answer_time, self.total_seconds]
        named += [self.call_id, self.next_leg, self.parent_call]
        named += [*self.origin, *self.target]
        named += [self.line, self.origin_line, self.target_line, self.forwarder, self.dial_string]
        named += self.b_leg.columns if self.b_leg else []
        return list(dict.fromkeys(name for choice in named for name in choice.split("|") if name))

    def fits(self, row: Mapping[str, str]) -> bool:
        return all(test.passes(row) for test in self.shape)

    def check_shape(self, row: Mapping[str, str]) -> None:
        for test in self.shape:
            if not test.passes(row):
                found = quoted(first_value(row, test.column))
                names = test.column.replace("|", " or ")
                raise Fault("wrong_format", f"{names} is {found}, which this format never writes")

    def layout_of(self, cells: Sequence[str]) -> Layout | None:
        """The first layout that fits a row without a header."""
        for layout in self.layouts:
            if layout.holds(cells) and self.fits(dict(zip(layout.names, cells, strict=False))):
                return layout
        return None

    def mapped(self, fields: Mapping[str, str], has_trunks: bool) -> "Format":
        """With the columns that the user chose. A chosen subscriber overrules the search for the line that pays."""
        changes = {MAPPED[ours]: theirs for ours, theirs in fields.items() if theirs != getattr(self, MAPPED[ours])}
        if "caller" in changes and (self.line or (has_trunks and not self.inbound)):
            changes["line"] = changes.pop("caller")
        elif "caller" in changes:
            changes |= {"forwarder": "", "endpoint": "", "origin_line": "", "own_caller": "", "parent_call": ""}
        return replace(self, **changes)  # type: ignore[arg-type]


def first_value(row: Mapping[str, str], column: str) -> str:
    for name in column.split("|"):
        if text := row.get(name, "").strip():
            return text
    return ""


_SECONDS = r"\d+([.,]\d+)?"
_TIME = r"\d.*\d:\d\d.*"

_ASTERISK_LEG = "channel dstchannel lastapp lastdata start answer end duration billsec disposition amaflags"
_ASTERISK_TABLE = (
    "calldate clid src dst dcontext channel dstchannel lastapp lastdata duration billsec disposition amaflags "
    "accountcode uniqueid"
)
_FREEPBX_EXTRAS = "userfield did recordingfile cnum cnam outbound_cnum"
_LOOPBACK = "loopback/.*"  # its second half is inbound, and tells of the same call again
_PROFILE = "callflow.caller_profile"  # callflow runs from the newest step to the oldest, which is the one read

FORMATS = {
    "asterisk": Format(
        shape=[
            Test("start|calldate", rf"{_TIME}|\d{{10}}"),
            Test("billsec", _SECONDS),
            Test("disposition", r"[A-Za-z][A-Za-z ]+"),
        ],
        layouts=[
            Layout(  # cdr_csv
                f"accountcode src dst dcontext clid {_ASTERISK_LEG}",
                optional="uniqueid userfield peeraccount linkedid sequence",
            ),
            Layout(f"clid src dst dcontext {_ASTERISK_LEG} accountcode uniqueid userfield sequence"),  # cdr_custom
            Layout(_ASTERISK_TABLE, optional="userfield peeraccount linkedid sequence"),
            Layout(f"id {_ASTERISK_TABLE}", optional="userfield peeraccount linkedid sequence"),
            Layout(
                f"{_ASTERISK_TABLE} {_FREEPBX_EXTRAS}",
                optional="outbound_cnam dst_cnam linkedid peeraccount sequence",
            ),
        ],
        applies_to_maps=True,
        dial_time="start|calldate",
        answer_time="answer",
        talk_seconds="billsec",
        total_seconds="duration",
        answered_if=Test("disposition", "(?i:ANSWER(ED)?)"),
        id_has_epoch=True,
        caller="src",
        dialled="dst",
        id="uniqueid",
        account="accountcode",
        caller_id="outbound_cnum|src",  # FreePBX writes the first
        call_id="linkedid|uniqueid",
        relay="Local/.*",
        origin=["channel"],
        target=["dstchannel"],
        numbered_channels=True,
        renamed_channel="^(AsyncGoto|Bridge|Parked|Transfered)/|<(ZOMBIE|MASQ)>",
        endpoint="^[^/]*/(?P<line>[^@]+)",
        trunk_name="^[^/]*/(?P<name>[^/]+)",
        dial_string="lastdata",
    ),
    "asterisk-cel": Format(  # it has no talk times, so the ends must come from the switch's call records
        shape=[Test("eventtype", "[A-Z][A-Z_]+"), Test("eventtime", rf"{_TIME}|\d{{10}}(\.\d+)?")],
        skip_if={
            Test("appname", "App(Dial2?|Queue)"): notes.B_LEG,
            Test("cid_dnid|exten", "[sh]?"): notes.B_LEG,  # FreePBX dials from s, and keeps the number in cid_dnid
            Test("extra", r'.*"hangupcause": ?(0|16)\b.*'): notes.OTHER_EVENT,
            Test("channame", "Local/.*"): notes.B_LEG,
        },
        # A call that is refused before Dial() gets no call record, so its HANGUP stands for one.
        keep_only=[Test("eventtype", "CHAN_START|ANSWER"), Test("extra", '.*"dialstatus": ?"".*')],
        layouts=[
            Layout(  # cel_custom
                "eventtype eventtime cid_name cid_num cid_ani cid_rdnis cid_dnid exten context channame appname "
                "appdata amaflags accountcode uniqueid linkedid",
                optional="peer userfield userdeftype extra",
            )
        ],
        dial_time="eventtime",
        talk_seconds="",
        answered_if=Test("eventtype", "ANSWER"),
        start_if=Test("eventtype", "CHAN_START"),
        answer_if=Test("eventtype", "ANSWER"),
        caller="cid_num",
        dialled="cid_dnid|exten",
        id="uniqueid",
        account="accountcode",
        caller_id="cid_num",
        origin=["channame"],
        numbered_channels=True,
        endpoint="^[^/]*/(?P<line>[^@]+)",
        trunk_name="^[^/]*/(?P<name>[^/]+)",
    ),
    "freeswitch": Format(
        shape=[Test("start_stamp", _TIME), Test("billsec", _SECONDS), Test("hangup_cause", r"[A-Z][A-Z_]+")],
        skip_if={Test("hangup_cause", "LOSE_RACE"): notes.B_LEG},  # another phone of its ring group answered
        layouts=[
            Layout(
                "caller_id_name caller_id_number destination_number context start_stamp answer_stamp end_stamp "
                "duration billsec hangup_cause uuid bleg_uuid accountcode read_codec write_codec"
            )
        ],
        dial_time="start_stamp",
        answer_time="answer_stamp",
        talk_seconds="billsec",
        total_seconds="duration",
        caller="caller_id_number",
        dialled="destination_number",
        id="uuid",
        account="accountcode",
        caller_id="effective_caller_id_number|caller_id_number",
        source_ip="sip_network_ip|network_addr",  # like the next, only in a template that has them
        sip_code="sip_invite_failure_status|sip_term_status",
        next_leg="bleg_uuid",
        origin=["context"],
    ),
    "freeswitch-json": Format(
        shape=[Test("variables.start_epoch", r"\d+"), Test("variables.answer_epoch", r"\d+")],
        skip_if={  # a B leg names the leg that made it
            Test(
                "variables.originating_leg_uuid|variables.originator|variables.ent_originate_aleg_uuid"
                f"|{_PROFILE}.originator",
                ".+",
            ): notes.B_LEG,
            Test(f"variables.channel_name|{_PROFILE}.chan_name", _LOOPBACK): notes.B_LEG,
        },
        json=True,
        url_encoded=True,
        dial_time="variables.start_epoch",
        answer_time="variables.answer_epoch",
        talk_seconds="variables.billsec",
        caller=f"{_PROFILE}.caller_id_number",
        dialled=f"{_PROFILE}.destination_number",
        id="variables.uuid",
        account="variables.accountcode",
        caller_id=f"variables.effective_caller_id_number|{_PROFILE}.caller_id_number",
        source_ip=f"variables.sip_network_ip|{_PROFILE}.network_addr",
        sip_code="variables.sip_invite_failure_status|variables.sip_term_status",
        origin=[
            f"variables.channel_name|{_PROFILE}.chan_name",
            "variables.sip_gateway|variables.sip_gateway_name",
            f"{_PROFILE}.context",
        ],
        relay=_LOOPBACK,
        target=["variables.bridge_channel", "variables.last_arg"],
        endpoint="^sofia/[^/]+/(?:sip:)?(?P<line>[^@/]+)@",
        trunk_name="^sofia/(?:gateway/)?(?P<name>[^/]+)",
        originated_if=Test("variables.direction", "outbound"),
        origin_line="variables.sip_auth_username|variables.user_name",
        target_line="variables.dialed_user|variables.dialed_extension",
        dial_string="variables.bridge_channel|variables.last_arg",
    ),
    "freeswitch-events": Format(
        shape=[Test("Event-Name", "[A-Z][A-Z_]+")],
        skip_if={Test("Channel-Name", _LOOPBACK): notes.B_LEG},
        keep_only=[Test("Event-Name", "CHANNEL_(CREATE|ANSWER|HANGUP_COMPLETE)")],
        json=True,
        dial_time="Caller-Channel-Created-Time",
        answer_time="Caller-Channel-Answered-Time",
        talk_seconds="variable_billsec",
        microseconds=True,
        start_if=Test("Event-Name", "CHANNEL_CREATE"),
        answer_if=Test("Event-Name", "CHANNEL_ANSWER"),
        caller="Caller-Caller-ID-Number",
        dialled="Caller-Destination-Number",
        id="Unique-ID",
        account="variable_accountcode",
        caller_id="variable_effective_caller_id_number|Caller-Caller-ID-Number",
        source_ip="variable_sip_network_ip|Caller-Network-Addr",
        sip_code="variable_sip_invite_failure_status|variable_sip_term_status",
        origin=["Channel-Name", "variable_sip_gateway|variable_sip_gateway_name", "Caller-Context"],
        endpoint="^sofia/[^/]+/(?:sip:)?(?P<line>[^@/]+)@",
        trunk_name="^sofia/(?:gateway/)?(?P<name>[^/]+)",
        origin_line="variable_sip_auth_username|variable_user_name",
        relay=_LOOPBACK,
        b_leg=BLeg(
            Test("Call-Direction", "outbound"),
            gateway="variable_sip_gateway_name",
            redirected_from="Caller-RDNIS",
            a_leg_channel="Other-Leg-Channel-Name",
            a_leg_dialled="Other-Leg-Destination-Number",
        ),
    ),
    "cucm": Format(
        shape=[Test("dateTimeOrigination", r"\d+"), Test("dateTimeConnect", r"\d+")],
        skip_if={Test("dateTimeOrigination", "INTEGER"): notes.COLUMN_TYPES},
        dial_time="dateTimeOrigination",
        answer_time="dateTimeConnect",
        talk_seconds="duration",
        caller="callingPartyNumber",
        dialled="finalCalledPartyNumber",
        id="pkid",
        account="clientMatterCode",
        caller_id="outpulsedCallingPartyNumber|callingPartyNumber",
        source_ip="origIpv4v6Addr",
        origin=["origDeviceName"],
        target=["destDeviceName"],
        forwarder="lastRedirectDn",
        forwarded_if=Test("lastRedirectRedirectReason", r"[1-9]\d*(\.0)?"),
    ),
    "twilio": Format(
        shape=[
            Test("sid", ".+"),
            Test("status", ".+"),
            Test("direction", "(?i:inbound|incoming|out(bound|going).*|trunking.+)"),
        ],
        skip_if={Test("status", "(?i:queued|initiated|ringing|in-progress)"): notes.UNFINISHED},
        json=True,
        dial_time="start_time|date_created",
        talk_seconds="duration",
        answered_if=Test("status", "(?i:completed)"),
        caller="from",
        dialled="to",
        id="sid",
        account="account_sid",
        cost="price",
        negative_cost=True,
        caller_id="from",
        parent_call="parent_call_sid",
        direction="direction",
        inbound="(?i:inbound|incoming|trunking.originating)",
        own_caller=r"client:.+|sip:([^+\d@][^@]*|\d{1,6})@.+",
        forwarder="forwarded_from",
    ),
    "3cx": Format(
        shape=[Test("time-start", _TIME), Test("reason-terminated", "[A-Za-z][A-Za-z_]+"), Test("historyid", ".+")],
        layouts=[
            Layout(
                "historyid callid duration time-start time-answered time-end reason-terminated "
                "from-no to-no from-dn to-dn dial-no",
                optional="reason-changed final-number final-dn bill-code bill-rate bill-cost bill-name chain "
                "from-type to-type final-type from-dispname to-dispname final-dispname missed-queue-calls",
            )
        ],
        dial_time="time-start",
        answer_time="time-answered",
        talk_seconds="duration",
        caller="from-no",
        dialled="to-no",
        number_prefix="Ext.",
        id="historyid",
        account="bill-code",
        cost="bill-cost",
        origin=["from-dn"],
        target=["to-dn", "final-dn"],
        endpoint="(?P<line>[^/]+)/?$",
        dial_string="final-number",
    ),
    "teams": Format(
        shape=[Test("startDateTime", _TIME), Test("callType", ".+")],
        json=True,
        dial_time="startDateTime",
        talk_seconds="duration",
        caller="callerNumber",
        dialled="calleeNumber",
        masked_numbers=True,
        id="id",
        cost="charge",
        caller_id="callerNumber",
        sip_code="finalSipCode",
        direction="callType",
        inbound="(?i:(byot|.*_)in.*)",
        line="userPrincipalName",
    ),
}
