"""Times as people and switches write them, to and from epoch milliseconds. Nothing is guessed."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from dialwatch.errors import UserError
from dialwatch.records.faults import Fault, quoted

LATEST = 7_258_118_400_000  # 2200-01-01
FIRST_IN_MILLISECONDS = 10**11  # as seconds this is the year 5138, as milliseconds 1973

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: m for m, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}

_NUMBER = re.compile(r"\d{1,19}(\.\d{0,30})?", re.A)
_COMPACT = re.compile(r"(\d{8})T?(\d{6}(?:\.\d+)?(?:Z|[+-]\d\d:?(?:\d\d)?)?)", re.A)
_CLOCK = re.compile(
    r"""(?:^[*.]?|[ t_])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?
    (?:\ ?(?P<half>[ap])m)?
    (?:\ ?(?P<utc>z|utc|gmt|ut)|\ (?!sat|oct|sept)(?P<abbreviation>[a-z]{2,3}t|msk))?
    (?:\ ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?:\ utc|\ \([a-z ]+\))?)?(?=$|\ )""",
    re.A | re.X,
)
_WEEKDAY = re.compile(r"^ ?(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", re.A)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b", re.A)
_DAY_MONTH = re.compile(r"(?P<day>\d\d?)[-/. ]+(?P<month>[a-z]+)[-/., ]+(?P<year>\d{4})", re.A)
_MONTH_DAY = re.compile(r"(?P<month>[a-z]+)[-/. ]+(?P<day>\d\d?)[-/, ]+(?P<year>\d{4})", re.A)
# What databases and programming languages write for no time: zeros, or their first or last day, in some zone.
_PLACEHOLDER = re.compile(
    r"""0+(\.0+)?|-1|-|n/?a|none|null|nat|00?[-/.]00?[-/.]0+\b.*
    |(000[01]|1601|1753|1899|1900|9999)[-/.]\d.*|\d\d?[-/.]\d\d?[-/.](000[01]|1601|1753|1899|1900|9999)\b.*
    |(1970[-/.]01[-/.]01|1969[-/.]12[-/.]31|0?1[-/.]0?1[-/.]1970|(12[-/.]31|31[-/.]12)[-/.]1969)
     ([ t]\d\d?:(00|30|45)(:00(\.0+)?)?(?![:.\d]).*)?""",
    re.A | re.I | re.X,
)
_SPARE_MIDNIGHT = re.compile(r"[ T]0?0:00(:00(\.0+)?)?(?= +\d\d?:\d\d)")  # a date may have it before its time
_ZONE_IN_TITLE = re.compile(r"(?:(?<![A-Za-z])(?i:utc|gmt)|(?<=[a-z])(?:UTC|Utc|GMT))(?![a-z]) ?([+-][\d:]+)?")


@lru_cache(maxsize=64)
def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UserError(f"unknown time zone {quoted(name)}: use a name such as Europe/London or UTC") from None


def zone_in_title(title: str) -> str | None:
    """As in `Start (UTC)`, `startUtc` and `Date (GMT+2)`. Only whole hours have such a zone."""
    found = _ZONE_IN_TITLE.search(title)
    hours = re.fullmatch(r"([+-](?:0?\d|1[0-2]))(:?00)?", found[1] or "+0") if found else None
    return f"Etc/GMT{-int(hours[1]):+}" if hours else None  # these zones have the opposite sign


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.fullmatch(text) is not None


def parse_time(value: str, timezone: str | None, day_first: bool | None = None) -> int:
    """Epoch milliseconds.

    A local time that happens twice is the first of the two. One that the clocks skip keeps the offset from
    before the change. `day_first` settles dates such as 01/02/2024.
    """
    try:
        ms = _milliseconds(value, timezone, day_first)
    except UserError:
        raise
    except (ValueError, ArithmeticError):
        if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d\b", value):
            raise Fault("unreadable_field", f"{quoted(value)} has a two-digit year: write it as YYYY-MM-DD") from None
        example = "2024-01-31T09:30:00Z or epoch seconds"
        raise Fault("unreadable_field", f"{quoted(value)} is not a time such as {example}") from None
    if not 0 <= ms < LATEST:
        raise Fault("unreadable_field", f"{quoted(value)} is not between 1970 and 2200")
    return ms


def format_time(ms: int) -> str:
    moment = _EPOCH + int(ms) * _MILLISECOND
    return moment.isoformat(timespec="milliseconds" if ms % 1000 else "seconds")[:-6] + "Z"


def thousandths(number: str) -> int:
    """A thousand times a number, rounded half up."""
    whole, _, fraction = number.partition(".")
    return (int(whole + fraction[:4].ljust(4, "0")) + 5) // 10


def day_and_month(text: str) -> tuple[int, int] | None:
    """The first two numbers, in the order written, of a date such as 01/02/2024."""
    return (int(match[1]), int(match[2])) if (match := _YEAR_LAST.match(text)) else None


@lru_cache(maxsize=1 << 16)
def hour_offset(timezone: str, local_hour: int) -> int | None:
    """Milliseconds ahead of UTC during an hour of the wall clock, or None if that changes within it."""
    first = (_EPOCH + timedelta(hours=local_hour)).replace(tzinfo=zone(timezone))
    offset = first.utcoffset()
    if offset is None or offset != first.replace(minute=59, second=59).utcoffset():
        return None
    return offset // _MILLISECOND


@lru_cache(maxsize=1 << 16)
def repeats_after(timezone: str, ms: int) -> int:
    """In how many milliseconds the wall clock shows this moment's time again. It is 0 unless the clocks go back."""
    local = (_EPOCH + ms * _MILLISECOND).astimezone(zone(timezone))
    return round((local.replace(fold=1).timestamp() - local.timestamp()) * 1000)


def is_date_alone(text: str) -> bool:
    """Whether this is a date with no time of day."""
    try:
        _date(_WEEKDAY.sub("", text.lower()), text, day_first=True)
    except ValueError:
        return False
    return True


def _milliseconds(value: str, timezone: str | None, day_first: bool | None) -> int:
    if len(text := " ".join(value.split())) > 80:
        raise ValueError
    text = _SPARE_MIDNIGHT.sub("", text)
    if compact := _COMPACT.fullmatch(text):
        moment = datetime.fromisoformat("T".join(compact.groups()))
    elif _NUMBER.fullmatch(text):
        return _from_epoch(thousandths(text))
    else:
        moment = _spelled(text, timezone, day_first)
    if moment.tzinfo is None:
        if timezone is None:
            raise Fault("ambiguous_time", f"{quoted(value)} has no time zone: give one with --timezone")
        moment = moment.replace(tzinfo=zone(timezone))
    return int((moment - _EPOCH) // _MILLISECOND)


def _from_epoch(thousandths: int) -> int:
    """Of seconds, milliseconds, microseconds or nanoseconds, which differ in size."""
    for _ in range(3):
        if thousandths >= FIRST_IN_MILLISECONDS * 1000:
            thousandths //= 1000
    return thousandths


def _spelled(text: str, timezone: str | None, day_first: bool | None) -> datetime:
    """Cut out the clock and its zone, wherever they stand; what is left must be a date."""
    lower = text.lower().replace("\N{MINUS SIGN}", "-")
    clock = _CLOCK.search(lower)
    date = lower[: clock.start()] + lower[clock.end() :] if clock else lower
    year, month, day = _date(_WEEKDAY.sub("", date).strip(" ,"), text, day_first)
    if clock is None:
        return datetime(year, month, day)
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (clock["half"] == "p")
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    moment = datetime(year, month, day, hour, int(clock["minute"]), int(clock["second"] or 0), microsecond)
    if clock["sign"]:
        if int(clock["hours"]) > 23:
            raise ValueError
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        moment += offset if clock["sign"] == "-" else -offset
    elif clock["abbreviation"]:
        moment -= _offset_named(clock["abbreviation"].upper(), moment, timezone, text)
    return moment.replace(tzinfo=UTC) if clock["sign"] or clock["utc"] or clock["abbreviation"] else moment


def _offset_named(abbreviation: str, local: datetime, timezone: str | None, text: str) -> timedelta:
    """CST and IST each name several zones, so an abbreviation counts only if it is one of the given zone's."""
    local = local.replace(tzinfo=zone(timezone or "UTC"))
    for moment in local, local.replace(fold=1), local.replace(month=1, day=1), local.replace(month=7, day=1):
        if moment.tzname() == abbreviation:
            return moment.utcoffset() or timedelta()
    raise Fault("ambiguous_time", f"{quoted(text)} is in {abbreviation}: name that zone with --timezone")


def _date(date: str, text: str, day_first: bool | None) -> tuple[int, int, int]:
    if match := _YEAR_FIRST.fullmatch(date):
        return int(match[1]), int(match[2]), int(match[3])
    if (match := _DAY_MONTH.fullmatch(date) or _MONTH_DAY.fullmatch(date)) and match["month"] in _MONTHS:
        return int(match["year"]), _MONTHS[match["month"]], int(match["day"])
    if match := _YEAR_LAST.fullmatch(date):
        first, second, year = map(int, match.groups())
        if day_first is None and first != second and max(first, second) <= 12:
            raise Fault("ambiguous_time", f"{quoted(text)} may be day or month first: write it as YYYY-MM-DD")
        if day_first is None:
            day_first = first > 12
        return (year, second, first) if day_first else (year, first, second)
    raise ValueError


def now_ms() -> int:
    return int(time.time() * 1000)
