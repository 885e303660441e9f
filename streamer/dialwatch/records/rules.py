"""What makes a call or a label valid, one record at a time. Every reject is decided and worded here."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import msgspec

from dialwatch.records.dialect import CALL_FIELDS, LABEL_FIELDS, Dialect
from dialwatch.records.faults import Fault, quoted
from dialwatch.records.times import parse_time, thousandths
from dialwatch_core.calls import END, EVENTS, IN, OUT, UNKNOWN, UNRATED
from dialwatch_core.learning.labels import Label
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_subscriber

Message = bytes | str | None
UNDECODABLE = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
COST_LIMIT = 10**9
MILLIONTHS = 10**6  # costs are kept to six decimals

_START = CALL_FIELDS.index("start")
_DIRECTIONS = {
    "": UNKNOWN,
    **dict.fromkeys(["out", "outgoing", "outbound"], OUT),
    **dict.fromkeys(["in", "incoming", "inbound", "missed"], IN),
}
_VERDICTS = {"fraud": True, "true": True, "1": True, "normal": False, "false": False, "0": False}

_SPARE_MIDNIGHT = re.compile(r"[ T]0?0:00(:00(\.0+)?)?(?= +\d\d?:\d\d)")  # databases and spreadsheets add it to a date
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f\ufffd]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.I)
# A comma before exactly three digits may mark decimals or thousands.
_SECONDS = re.compile(r"([+-]?)(\d{1,30}(?:\.\d*|,(?!\d{3}(?!\d))\d+)?|\.\d+) ?(ms|s|secs?|seconds?)?", re.A)
_GROUPED = re.compile(r"(\d\d?)(?:,(?=\d{3}\.)|\.(?=\d{3},)|[\s'])(\d{3}(?:[.,]\d+)?)")  # 1,234.5 or 1 234
_EXPONENT = re.compile(r"\d(\.\d+)?e[+-]?\d\d?", re.A | re.I)
_HOURS_MINUTES_SECONDS = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.A)
_MINUTES_SECONDS = re.compile(r"(\d{1,5}):([0-5]\d(?:\.\d+)?)", re.A)
_CURRENCY = "(?:[$£€¥]|[A-Z]{3})?"
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:[\s'](?=\d{3})|,(?=\d{3}\.)|\.(?=\d{3},))")  # 1 234, 1,234.5 or 1.234,5
# An amount, perhaps with its currency. 1,234 has two readings, but 0,234 has one.
_MONEY = re.compile(
    rf"{_CURRENCY} ?(0,\d+|\d+,(?!\d\d\d(?!\d))\d+|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)[ \xa0]?{_CURRENCY}",
    re.A,
)


class Call(NamedTuple):
    subscriber: str
    start_ms: int
    duration_ms: int
    peer: str
    direction: int
    id: str
    account: str
    cost: float
    event: int
    caller_id: str
    source_ip: str
    sip_code: str  # as it was written


def read_object(message: Message, dialect: Dialect) -> dict[str, Any]:
    if not message:
        raise Fault("malformed", "the message is empty")
    check_size(message, dialect)
    try:
        record = msgspec.json.decode(message)
    except UnicodeError:
        raise Fault("malformed", "the message is not UTF-8") from None
    except RecursionError:
        raise Fault("malformed", "the JSON is nested too deeply") from None
    except UNDECODABLE as error:
        raise Fault("malformed", str(error)) from None
    if not isinstance(record, dict):
        raise Fault("malformed", "the JSON is not an object")
    return record


def check_size(record: bytes | str, dialect: Dialect) -> None:
    if len(record) > dialect.max_message_bytes:
        raise Fault("too_large", f"the record is over {dialect.max_message_bytes} bytes")


def look_up(record: Any, path: str, lists: bool = True) -> Any:
    """The value at a dotted path, or None. With `lists`, a list on the way stands for its last item."""
    for key in path.split("."):
        if lists and type(record) is list and record:
            record = record[-1]
        if type(record) is not dict and not isinstance(record, Mapping):  # the first test is the faster
            return None
        record = record.get(key)
    return record


def call_values(record: Mapping[str, Any], dialect: Dialect) -> Sequence[Any]:
    """A plain record's values in the order of CALL_FIELDS."""
    values = _values(record, dialect.call_paths, CALL_FIELDS)
    start = dialect.call_paths.get("start", "")
    if values[_START] is None and "+" in start:
        values[_START] = join_date_and_time([look_up(record, path, lists=False) for path in start.split("+")])
    return values


def label_values(record: Mapping[str, Any], dialect: Dialect) -> Sequence[Any]:
    return _values(record, dialect.label_paths, LABEL_FIELDS)


def join_date_and_time(parts: Sequence[Any]) -> str | None:
    """With a part absent there is no start: a date alone would pass for midnight."""
    return None if any(map(_is_absent, parts)) else _SPARE_MIDNIGHT.sub("", " ".join(map(str, parts)))


def check_call(values: Sequence[Any], dialect: Dialect, day_first: bool | None = None) -> Call:
    subscriber, start, duration, peer, direction, ident, account, cost, event_name, caller_id, source_ip, sip_code = (
        values
    )
    event = _event_of(event_name)
    if event != END and _is_absent(duration):
        require("id", ident, dialect.call_paths)
        duration = 0
    if dialect.unanswered_codes and _code(duration) in dialect.unanswered_codes:
        duration = 0
    for name, value in (("subscriber", subscriber), ("start", start), ("duration", duration)):
        require(name, value, dialect.call_paths)
    call = Call(
        check_subscriber(subscriber, dialect),
        check_time("start", start, dialect.call_timezone, day_first),
        check_duration(duration, dialect),
        text_of("peer", peer),
        check_direction(direction, dialect),
        text_of("id", ident),
        optional_text(account, dialect),
        cost_of(cost),
        event,
        optional_text(caller_id, dialect),
        optional_text(source_ip, dialect),
        optional_text(sip_code, dialect),
    )
    return call if call.id and not call.duration_ms else call._replace(event=END)


def _event_of(value: Any) -> int:
    """Records may have a field of this name with another meaning. So any other value is an end."""
    word = value.strip().lower() if isinstance(value, str) else ""
    return EVENTS.index(word) if word in EVENTS else END


def check_label(values: Sequence[Any], dialect: Dialect, day_first: bool | None = None) -> Label:
    subscriber, verdict, alert, at, known, kind = values
    for name, value in (("subscriber", subscriber), ("label", verdict)):
        require(name, value, dialect.label_paths)
    fraud = _VERDICTS.get(str(verdict).strip().lower().removesuffix(".0")) if _is_scalar(verdict) else None
    if fraud is None:
        raise Fault("unreadable_field", f"label {quoted(verdict)} is neither fraud nor normal")
    return Label(
        normalise_subscriber(NumberPlan.of(dialect.region), check_subscriber(subscriber, dialect)),
        fraud,
        text_of("alert", alert) or None,
        None if _is_absent(at) else check_time("at", at, dialect.timezone, day_first),
        None if _is_absent(known) else check_time("known", known, dialect.timezone, day_first),
        _kind_of_fraud(kind),
    )


def _kind_of_fraud(value: Any) -> str | None:
    """In lower case with single spaces, since people type it. An odd value counts as absent."""
    try:
        return " ".join(text_of("kind", value).casefold().split()) or None
    except Fault:
        return None


def text_of(name: str, value: Any) -> str:
    """Text without the spaces around it. A whole number stands for its digits."""
    if isinstance(value, str) and not _SURROGATE.search(value):
        return value.strip()
    if _is_absent(value):
        return ""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise Fault("unreadable_field", f"{name} is neither text nor a whole number")


def _values(record: Mapping[str, Any], paths: Mapping[str, str], names: Sequence[str]) -> list[Any]:
    return [look_up(record, paths[name], lists=False) if name in paths else None for name in names]


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _is_absent(value: Any) -> bool:
    """NaN is how an empty cell of a data frame reaches River."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and value != value)


def require(name: str, value: Any, paths: Mapping[str, str]) -> None:
    if _is_absent(value):
        theirs = paths.get(name, name).replace("|", " or ")
        raise Fault("missing_field", f"{name} is missing" if theirs == name else f"{name} ({theirs}) is missing")


def check_subscriber(value: Any, dialect: Dialect) -> str:
    text = text_of("subscriber", value)
    if len(text) > dialect.max_subscriber_chars:
        raise Fault("subscriber_too_long", f"subscriber is over {dialect.max_subscriber_chars} characters")
    if _NOT_TEXT.search(text):
        raise Fault("unreadable_field", "subscriber has a control character, or bytes that are not UTF-8")
    if ROUNDED_NUMBER.fullmatch(text):
        raise Fault("unreadable_field", "a spreadsheet has rounded the subscriber: save that column as text")
    return text


def check_time(name: str, value: Any, timezone: str | None, day_first: bool | None) -> int:
    try:
        return parse_time(value, timezone, day_first)
    except Fault as fault:
        raise Fault(fault.reason, f"{name} {fault}") from None


def check_duration(value: Any, dialect: Dialect) -> int:
    """Milliseconds. A value that shows its own unit, as `63 s` and `0:01:03` do, ignores the dialect's."""
    text = value.strip() if isinstance(value, str) and len(value) < 80 else ""
    if grouped := _GROUPED.fullmatch(text):
        text = grouped[1] + grouped[2].replace(",", ".")
    elif _EXPONENT.fullmatch(text):
        value = float(text)
    elif dialect.unit == "mm:ss" and (clock := _MINUTES_SECONDS.fullmatch(text)):
        hours, minutes = divmod(int(clock[1]), 60)
        text = f"{hours}:{minutes:02}:{clock[2]}"

    if match := _SECONDS.fullmatch(text):
        ms = in_milliseconds(thousandths(match[2].replace(",", ".")), match[3] or dialect.unit)
        negative = match[1] == "-" and ms > 0
    elif match := _HOURS_MINUTES_SECONDS.fullmatch(text):
        ms = (int(match[1]) * 60 + int(match[2])) * 60_000 + thousandths(match[3])
        negative = False
    elif isinstance(value, Real | Decimal) and not isinstance(value, bool) and value == value:
        number: Any = value
        ms = in_milliseconds(thousandths(min(abs(number), 10**12)), dialect.unit)
        negative = number < 0
    else:
        unit = {"ms": "milliseconds", "min": "minutes"}.get(dialect.unit, "seconds")
        raise Fault("unreadable_field", f"duration {quoted(value)} is not {unit}, written as 1234 or 1234.5")
    if negative:
        raise Fault("negative_duration", f"duration {quoted(value)} is negative")
    if ms > dialect.max_duration_seconds * 1000:
        raise Fault("duration_too_long", f"duration {quoted(value)} is over {dialect.max_duration_seconds} s")
    return ms


def in_milliseconds(thousandths_of_unit: Any, unit: str) -> Any:
    """Of one number, or of an array."""
    if unit == "ms":
        return (thousandths_of_unit + 500) // 1000
    return thousandths_of_unit * 60 if unit == "min" else thousandths_of_unit


def direction_words(dialect: Dialect) -> dict[str, int]:
    """Each spelling of a direction, in lower case."""
    declared = {code.lower(): _DIRECTIONS[meaning] for meaning, code in dialect.codes if meaning != "unanswered"}
    return _DIRECTIONS | declared


def check_direction(value: Any, dialect: Dialect) -> int:
    word = _code(value) if dialect.codes else text_of("direction", value).lower()
    direction = direction_words(dialect).get(word)
    if direction is None:
        raise Fault("unreadable_field", f"direction {quoted(value)} is neither out nor in")
    return direction


def optional_text(value: Any, dialect: Dialect) -> str:
    """An account, say. It is spelled like a subscriber. A call is of use without it, so an odd one counts as absent."""
    if value is None:
        return ""
    try:
        return check_subscriber(value, dialect)
    except Fault:
        return ""


def cost_of(value: Any) -> float:
    """A call is of use without its cost, so an odd or negative value counts as absent."""
    if isinstance(value, str):
        match = _MONEY.fullmatch(_THOUSANDS_MARK.sub("", value.strip())) if len(value) < 80 else None
        value = float(match[1].replace(",", ".")) if match else None
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return UNRATED
    number: Any = value
    if number != number or not 0 <= number < COST_LIMIT:
        return UNRATED
    return math.floor(float(number) * MILLIONTHS + 0.5) / MILLIONTHS


def _code(value: Any) -> str:
    """A value as a user would declare it among the codes."""
    return "" if _is_absent(value) else str(value).strip().lower().removesuffix(".0")
