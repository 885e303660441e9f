"""What the API takes and gives. Requests are checked against these, and a test checks the answers."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SkipValidation

from dialwatch.blocks.manual import MOST_TEXT_CHARS
from dialwatch.cases.case import State
from dialwatch.kafka.policies import MOST_TEXT_CHARS as MOST_POLICY_NOTE_CHARS
from dialwatch.settings.acting import block_length
from dialwatch.storage.blocks import Kind
from dialwatch.storage.cases import Status, Verb
from dialwatch_core.policy import profile

MOST_ON_A_PAGE = 1000

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Name = Annotated[str, Field(max_length=1000)]
Length = Annotated[str, AfterValidator(block_length)]
Decision = Literal["fraud", "normal", "allowed", "no verdict"]
Next = Annotated[str | None, Field(description="The `cursor` for the next page, or null after the last.")]


class Given(BaseModel):
    """A misspelt name is refused, since without it the request would do something else."""

    # Pydantic refuses half a surrogate pair only in text that has some limit.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_max_length=1 << 20)


class Paged(Given):
    limit: int = Field(100, ge=1, le=MOST_ON_A_PAGE)
    cursor: str | None = Field(None, description="The `next` of the page before. It remembers the filters.")


class Refusal(BaseModel):
    error: str
    needs: Literal["version", "confirm"] | None = Field(description="The field with which it would be done.")


# Cases


class CaseQuestion(Paged):
    state: Literal["open", "snoozed", "held", "closed", "audit", "expired", "all"] = "all"
    search: str | None = Field(None, max_length=200, description="A number, an account, a destination or some words.")
    kind: Kind | None = None
    cause: str | None = Field(None, description="That of any of its alerts, such as `intruder` or `ring`.")
    decision: Decision | None = None
    owner: Name | None = Field(None, description="A name, `me` or `nobody`.")
    least: float = Field(0, ge=0, le=1e15, description="The least `harm`.")
    changed_since: Name | None = Field(None, description="A time, such as the `as_of` of an earlier answer.")
    top: int | None = Field(None, ge=1, le=MOST_ON_A_PAGE, description="Only so many, in the queue's order.")


class Trunk(BaseModel):
    caller_id: str | None
    destination: str | None


class Destination(BaseModel):
    name: str
    calls: int
    seconds: float
    cost: float


class Note(BaseModel):
    author: str
    at: Time
    text: str


class CaseRecord(BaseModel):
    id: str
    version: str = Field(description="Send it with an action, to say what you have seen.")
    aliases: list[str] = Field(description="The other ids that find it, with those of the cases that it has absorbed.")
    kind: Kind
    name: str
    state: State
    at_risk: float = Field(description="An estimate.")
    harm: float = Field(description="An estimate, for ranking.")
    pattern: str | None
    at: Time | None
    cause: str | None
    summary: str | None
    calls: int | None = Field(description="Exact, as are `seconds` and `cost`. Null if the case has no totals.")
    seconds: float | None
    cost: float | None
    in_progress: int | None
    is_money: bool | None
    lines: list[str]
    line_count: int
    undecided_lines: list[str]
    accounts: list[str]
    ranges: list[str]
    trunk: Trunk | None
    destinations: list[Destination]
    alerts: list[str]
    owner: str | None
    decision: Decision | None
    by: str | None
    decided: Time | None
    notes: list[Note]


class CasePage(BaseModel):
    cases: list[CaseRecord]
    next: Next
    total: int = Field(description="How many cases pass the filters now.")
    as_of: str = Field(description="The `changed_since` of the next round. It is the same on every page.")


class CallQuestion(Paged):
    line: Name | None = Field(None, description="Only this line of the case.")
    whose: Literal["attack", "all"] | None = Field(
        None, description="`all` has one line's other calls too. It is the default for a case with no totals."
    )


class CallRecord(BaseModel):
    line: str
    start: Time
    duration: float
    direction: Literal["out", "in"] | None
    peer: str | None
    destination: str
    cost: float
    caller: Literal["owner", "intruder"]
    intruder_probability: float


class CallPage(BaseModel):
    calls: list[CallRecord]
    next: Next
    total: int = Field(description="The true number of calls. The pages lack those that the workers no longer hold.")


# Actions


class Lasting(Given):
    length: Length | None = Field(
        None, alias="for", description="Such as `4h`. By default 24h for a block, 30d for `allow` and 4h for `snooze`."
    )
    all_calls: bool = Field(False, description="Block all calls, and not only high-cost ones.")
    caller_id: Name | None = Field(None, description="Block only the calls of a trunk that show this.")
    destination: Name | None = Field(None, description="Block only the calls of a trunk to this prefix.")
    callers: Name | None = Field(None, description="Refuse incoming calls from this prefix. A range's is itself.")
    reason: str | None = Field(None, max_length=MOST_TEXT_CHARS, description="Of a block.")
    confirm: bool = Field(False, description="Go ahead where the page would ask first.")


class ActionRequest(Lasting):
    action: Literal[
        "fraud", "normal", "close", "allow", "disallow", "block", "unblock", "take", "release", "snooze", "note", "undo"
    ]
    version: Name | None = Field(None, description="The case's, as you saw it. It is needed to overrule another.")
    text: str | None = Field(None, description="A note, which any action may have.")
    line: Name | None = Field(None, description="Act on only this line of the case.")
    leave_out: list[Name] = Field([], description="Lines that stay as they are.")
    at: Name | None = Field(None, description="Give the verdict on this moment of a line, and not on the alerts.")
    everything: bool = Field(False, description="Allow everything, and not only its habits.")
    scope: Literal["whole"] | None = Field(None, description="Block the whole of a trunk.")


class Subject(BaseModel):
    kind: Kind
    name: str
    caller_id: str | None
    destination: str | None
    callers: str | None


class ActionRecord(BaseModel):
    id: str
    action: Verb
    author: str
    at: Time
    status: Status
    summary: str
    result: str | None
    text: str | None = Field(description="A note, or a block's reason.")
    on: list[Subject]
    until: Time | None
    automatic: bool
    undoes: str | None
    undone: bool


class History(BaseModel):
    actions: list[ActionRecord]


class Outcome(BaseModel):
    action: ActionRecord
    case: CaseRecord
    repeated: bool = Field(description="The request had been taken before, so nothing more was done.")


# Blocks


class BlockQuestion(Paged):
    kind: Kind | None = None
    target: Name | None = None
    ended: bool = Field(False, description="With those that ended in the last week.")


class BlockRequest(Lasting):
    kind: Kind = "line"
    target: Name = Field(description="The line, the account, or a range's prefix.")


class Lifted(BaseModel):
    at: Time
    author: str


class BlockRecord(BaseModel):
    id: str
    kind: Kind
    target: str
    caller_id: str | None
    destination: str | None
    direction: Literal["out", "in"]
    callers: str | None = Field(description="The prefix whose incoming calls it refuses.")
    calls: Literal["all", "dear"] = Field(description="`dear` is only the high-cost ones.")
    state: Literal["active", "report_only", "lifted", "expired"]
    made: Time
    until: Time
    author: str
    reason: str
    automatic: bool
    alert: str | None
    lines: list[str]
    lifted: Lifted | None


class BlockPage(BaseModel):
    blocks: list[BlockRecord]
    next: Next
    total: int


# The policy. Its tables are checked as a file's are, so that a fault is told in the same words.


class Profile(profile.Profile):
    """As in a policy file. A limit that is absent is the settings' own, and one of 0 is off."""


class PolicyRecord(BaseModel):
    version: int = Field(description="It is 0 until a policy is published.")
    author: str | None
    at: Time | None
    profiles: dict[str, Profile]
    accounts: dict[str, str] = Field(description="The name of a profile, by an account's name or a pattern.")
    lines: dict[str, str] = Field(description="Likewise. A line's own entry wins over its account's.")


class PolicyChange(Given):
    version: int | None = Field(None, ge=0, description="The live one, as you saw it.")
    note: str = Field("", max_length=MOST_POLICY_NOTE_CHARS, description="For the list of versions.")


class WholePolicy(PolicyChange):
    profiles: SkipValidation[dict[str, Profile]]
    accounts: SkipValidation[dict[str, str]] = {}
    lines: SkipValidation[dict[str, str]] = {}
    author: str | None = Field(None, description="This and `at` are ignored, so that an answer can be sent back.")
    at: str | None = None


class Amendment(PolicyChange):
    profiles: SkipValidation[dict[str, Profile | None]] = {}
    accounts: SkipValidation[dict[str, str | None]] = {}
    lines: SkipValidation[dict[str, str | None]] = {}


class UndoRequest(Given):
    version: int = Field(ge=1, description="The live one, which is to be undone.")


class PolicyVersion(BaseModel):
    version: int
    author: str
    at: Time
    note: str
    profiles: int = Field(description="How many it has, as are the next two.")
    accounts: int
    lines: int


class PolicyVersions(BaseModel):
    versions: list[PolicyVersion]
