"""The one parser of each field, for calls, labels and rate decks alike. Times have theirs in `times`.

Each takes the trimmed text of one value, and raises a Fault that says what is wrong with it.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec

from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Fault, quoted
from dialwatch.records.times import is_placeholder, parse_time, thousandths
from dialwatch_core.calls import IN, OUT, UNKNOWN, UNRATED
from dialwatch_core.learning.labels import Label
from dialwatch_core.numbers.spelling import normalise_subscriber

Message = bytes | str | None
UNDECODABLE = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
NOT_TEXT = "\x01"  # stands before a JSON value that is neither text nor a number
MOST_MONEY = 10**9
MILLIONTHS = 10**6  # costs are kept to six decimals

# By these statuses, a duration of up to LONGEST_RINGING_MS is time spent ringing.
UNANSWERED = (
    *("no answer", "noanswer", "no-answer", "no_answer", "unanswered", "not answered", "missed", "busy", "user_busy"),
    *("failed", "call failed", "rejected", "congestion", "cancel", "canceled", "cancelled", "call cancel", "abandoned"),
)
LONGEST_RINGING_MS = 300_000

_DIRECTIONS = {
    **dict.fromkeys(["", "internal", "local"], UNKNOWN),
    **dict.fromkeys(["out", "outgoing", "outbound", "originating", "o"], OUT),
    **dict.fromkeys(["in", "incoming", "inbound", "terminating", "i", "missed"], IN),
}
_VERDICTS = {"fraud": True, "true": True, "1": True, "normal": False, "false": False, "0": False}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ufffd]")
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.I)

_UNIT_MS = {"ms": 1, "cs": 10, "ds": 100, "s": 1000, "mm:ss": 1000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_UNIT_WORDS = {"ms": "milliseconds", "cs": "hundredths of a second", "ds": "tenths", "min": "minutes", "h": "hours"}
_UNITS = {"ms": "ms|msecs?|milliseconds?", "s": "s|secs?|seconds?|\"|''", "min": "m|mins?|minutes?|'"}
_UNITS |= {"h": "h|hrs?|hours?", "d": "d|days?"}
# A comma before exactly three digits may mark decimals or thousands.
_NUMBER = r"\d{1,30}(?:\.\d*|,(?!\d{3}(?!\d))\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER}) ?({'|'.join(_UNITS.values())})(?![a-z'])[.,]? ?(?:and )?", re.A)
_GROUPED = re.compile(r"(\d{1,3})(?:,(?=\d{3}\.)|\.(?=\d{3},)|[\s'])(\d{3}(?:[.,]\d+)?)")  # 1,234.5 or 1 234
_CLOCK = re.compile(r"(?:(\d{1,4}) days?,? )?(?:(\d{1,4}):(?=[0-5]\d:))?(\d{1,5}):([0-5]\d(?:\.\d+)?)", re.A)

_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₽₩₺₪₦¢]|[A-Za-z]{3}\.?|kr\.?|zł|ct|cents?|[Rpc]"
_MONEY = re.compile(
    rf"(?P<before>{_CURRENCY})?(?P<number>[0-9.,']*[0-9]\.?(?:[eE][-+]?[0-9]{{1,2}})?)(?P<after>{_CURRENCY})?"
    r"(?:(?:/|per)min(?:ute)?\.?)?"
)
_HUNDREDTHS = ("p", "c", "¢", "ct", "cts", "cent", "cents")
_MAY_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")


def missing(field: str, column: str) -> Fault:
    theirs = column.replace("|", " or ") or field
    return Fault("missing_field", f"{field} is missing" if theirs == field else f"{field} ({theirs}) is missing")


def too_large(dialect: Dialect) -> Fault:
    return Fault("too_large", f"the record is over {dialect.max_message_bytes} bytes")


def word(text: str) -> str:
    """A value as a user would declare it among the codes."""
    return normalize("NFKC", text).removeprefix(NOT_TEXT).lower().removesuffix(".0").removesuffix(".")


def check_subscriber(text: str, dialect: Dialect) -> str:
    text = text.strip()
    if text.startswith(NOT_TEXT):
        raise Fault("unreadable_field", "subscriber is neither text nor a number")
    if len(text) > dialect.max_subscriber_chars:
        raise Fault("subscriber_too_long", f"subscriber is over {dialect.max_subscriber_chars} characters")
    if _UNPRINTABLE.search(text) or text != text.encode(errors="replace").decode():
        raise Fault("unreadable_field", "subscriber has a control character, or bytes that are not UTF-8")
    if ROUNDED_NUMBER.fullmatch(text):
        raise Fault("unreadable_field", "a spreadsheet has rounded the subscriber: save that column as text")
    return text


def optional_text(text: str, dialect: Dialect) -> str:
    """An account, say. It is spelled like a subscriber. A call is of use without it, so an odd one counts as absent."""
    try:
        return check_subscriber(text, dialect)
    except Fault:
        return ""


def check_time(field: str, text: str, timezone: str | None, day_first: bool | None) -> int | None:
    """None for no time, or for a date that stands for none."""
    if not text or is_placeholder(text):
        return None
    try:
        return parse_time(text.removeprefix(NOT_TEXT), timezone, day_first)
    except Fault as fault:
        raise Fault(fault.reason, f"{field} {fault}") from None


def milliseconds(text: str, unit: str) -> int | None:
    """A length of time, or None. A value that shows its own unit, as `63 s` and `0:01:03` do, ignores `unit`."""
    text = normalize("NFKC", text).lower() if len(text) < 80 else ""
    if grouped := _GROUPED.fullmatch(text):
        text = grouped[1] + grouped[2].replace(",", ".")
    elif re.fullmatch(r"\d(\.\d+)?e[+-]?\d\d?", text, re.A):
        text = f"{min(float(text), 1e20):.9f}"
    if re.fullmatch(_NUMBER, text, re.A):
        if unit == "h":  # a thousandth of which is over three seconds
            return round(float(text.replace(",", ".")) * _UNIT_MS[unit])
        return in_milliseconds(thousandths(text.replace(",", ".")), unit)
    if (clock := _CLOCK.fullmatch(text)) and (clock[2] or unit == "mm:ss"):
        days, hours, minutes = (int(part or 0) for part in clock.groups()[:3])
        return ((days * 24 + hours) * 60 + minutes) * 60_000 + thousandths(clock[4])
    if said_twice := re.fullmatch(r"([^()]+?) ?\([^()]+\)", text):  # 605s (10m 5s)
        return milliseconds(said_twice[1], unit) if re.search(r"\(.*\d", text) else None
    text = re.sub(r"^pt|^p(\d+d)t?", r"\1", text)  # ISO 8601's PT10M5S
    if not text or _PART.sub("", text):
        return None
    parts = [
        (number.replace(",", "."), next(unit for unit, pattern in _UNITS.items() if re.fullmatch(pattern, name)))
        for number, name in _PART.findall(text)
    ]
    is_in_order = all(_UNIT_MS[one[1]] > _UNIT_MS[other[1]] for one, other in pairwise(parts))
    return sum(in_milliseconds(thousandths(number), unit) for number, unit in parts) if is_in_order else None


def in_milliseconds(thousandths_of_unit: Any, unit: str) -> Any:
    """Of one number, or of an array."""
    size = _UNIT_MS[unit]
    return thousandths_of_unit * (size // 1000) if size >= 1000 else (thousandths_of_unit * size + 500) // 1000


def check_duration(text: str, dialect: Dialect) -> int:
    if text and word(text) in dialect.unanswered_codes:
        return 0
    ms = milliseconds(text[text.startswith(("+", "-")) :], dialect.unit)
    shown = quoted(text.removeprefix(NOT_TEXT))
    if ms is None:
        unit = _UNIT_WORDS.get(dialect.unit, "seconds")
        raise Fault("unreadable_field", f"duration {shown} is not {unit}, written as 1234 or 1234.5")
    if text.startswith("-") and re.search("[1-9]", text):
        raise Fault("negative_duration", f"duration {shown} is negative")
    if ms > dialect.max_duration_seconds * 1000:
        raise Fault("duration_too_long", f"duration {shown} is over {dialect.max_duration_seconds} s")
    return ms


def direction_words(dialect: Dialect) -> dict[str, int]:
    """Each spelling of a direction, in lower case."""
    declared = {code.lower(): _DIRECTIONS[meaning] for meaning, code in dialect.codes if meaning != "unanswered"}
    return _DIRECTIONS | declared


def check_direction(text: str, dialect: Dialect) -> int:
    direction = direction_words(dialect).get(word(text))
    if direction is None:
        raise Fault("unreadable_field", f"direction {quoted(text.removeprefix(NOT_TEXT))} is neither out nor in")
    return direction


class Money(NamedTuple):
    amount: float  # as it was written
    currency: str  # empty if it names none
    is_hundredths: bool  # as in 25p


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Those that a column plainly uses. They settle whether its 1,234 is more than a thousand."""
    numbers = (number for cell in cells for number in re.findall(r"[0-9.,]*[0-9]", cell))
    plain = [re.findall("[.,]", number) for number in numbers if not _MAY_BE_THOUSANDS.fullmatch(number)]
    return {marks[-1] for marks in plain if marks and marks.count(marks[-1]) == 1}


def check_money(text: str, known_marks: Collection[str] = ()) -> Money:
    # In a spreadsheet's own encoding, the sign of £1.50 or 1,50 € cannot be read. That of 1.5¢ must not be dropped.
    bare = "".join(normalize("NFKC", text).split()).lstrip("\ufffd") if len(text) < 80 else ""
    found = _MONEY.fullmatch(bare.rstrip("\ufffd") if "," in bare else bare)
    if not found:
        raise Fault("unreadable_field", f"{quoted(text)} is not a price of 0 or more, such as 0.25")
    number = found["number"].replace("'", "")
    mark = (re.findall("[.,]", number) or ["."])[-1]
    if _MAY_BE_THOUSANDS.fullmatch(number) and mark not in known_marks:
        if known_marks:
            number = number.replace(mark, "")
        elif mark == ",":
            cause = "may have a decimal comma or a thousands comma: write it with a point"
            raise Fault("unreadable_field", f"{quoted(number)} {cause}")
    grouping = "," if mark == "." else "."
    try:
        if grouping in number and not re.match(rf"[1-9]\d{{0,2}}(\{grouping}\d{{3}})+\{mark}", number):
            raise ValueError
        amount = float(number.replace(grouping, "").replace(",", "."))
    except ValueError:
        raise Fault("unreadable_field", f"{quoted(number)} is not a price such as 0.25") from None
    if amount >= MOST_MONEY:
        raise Fault("unreadable_field", f"{quoted(number)} is too large to be a price")
    currency = found["before"] or found["after"] or ""
    return Money(amount, "" if currency in _HUNDREDTHS else currency, currency in _HUNDREDTHS)


def cost_of(text: str, dialect: Dialect) -> float:
    """In the dialect's unit. A call is of use without its cost, so an odd or negative value counts as absent."""
    try:
        money = check_money(text)
    except Fault:
        return UNRATED
    return round(money.amount / (100 if money.is_hundredths and not dialect.costs_are_cents else 1), 6)


def check_label(row: Mapping[str, str], dialect: Dialect, day_first: bool | None = None) -> Label:
    """`row` has the text of each of LABEL_FIELDS."""
    for field in "subscriber", "label":
        if not row[field]:
            raise missing(field, dialect.label_paths.get(field, field))
    fraud = _VERDICTS.get(word(row["label"]))
    if fraud is None:
        raise Fault("unreadable_field", f"label {quoted(word(row['label']))} is neither fraud nor normal")
    if row["alert"].startswith(NOT_TEXT):
        raise Fault("unreadable_field", "alert is neither text nor a number")
    kind = "" if row["kind"].startswith(NOT_TEXT) else " ".join(row["kind"].casefold().split())  # people type it
    return Label(
        normalise_subscriber(dialect.plan, check_subscriber(row["subscriber"], dialect)),
        fraud,
        row["alert"] or None,
        check_time("at", row["at"], dialect.timezone, day_first),
        check_time("known", row["known"], dialect.timezone, day_first),
        kind or None,
    )
