"""One cell of a rate deck. Each reader raises UserError with a sentence that follows the row's number."""

import re
from collections.abc import Iterable

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, ndd_prefix_for_region, region_code_for_country_code

from dialwatch.errors import UserError
from dialwatch.records import rules
from dialwatch.records.dialect import names_cents
from dialwatch.records.faults import quoted
from dialwatch.records.times import day_and_month, is_date_alone, is_placeholder, parse_time, zone_in_title
from dialwatch_core.calls import DAY, MINUTE, SECOND
from dialwatch_core.numbers.destinations import SATELLITE_CODES
from dialwatch_core.numbers.prefixes import normalise_prefix

LONGEST_PREFIX = 15
WIDEST_RANGE = 10_000
LONGEST_INCREMENT_S = 3600

_DASH = "[-\u2013\u2014]"
_SECONDS_IN_TITLE = re.compile(r"(?:per|/)[ _]?([1-9]\d*)?[ _]?s(?:ec|\b)")
_BETWEEN_PREFIXES = re.compile(r"[,;/|&\n]|\band\b|\s(?=\+)")
_NO_DATE = ("", "now", "current", "immediate", "immediately", "never", "open", "unlimited")


def read_prefixes(cell: str, region: str | None, country_code: str = "") -> list[str]:
    """The E.164 digits of each prefix in a cell, which may list several and hold ranges."""
    if cell == "*" and not country_code:
        return list("123456789")
    if not country_code and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", cell):
        raise UserError(f"{quoted(cell)} may be one prefix or several: drop the comma, or put a space after it")
    if re.fullmatch(r"[\d.,]+[eE]\+?\d+", cell):
        raise UserError(f"the prefix {quoted(cell)} has lost its digits in a spreadsheet: format the column as text")
    prefixes = []
    for listed in _listed_prefixes(cell, country_code):
        groups = re.findall("[0-9]+", listed)
        if country_code:
            groups = _without_national_prefix(groups, country_code)
        parts = [country_code + group for group in groups]
        if not _are_whole_prefixes(parts):  # the groups of one prefix, as in 44 20 or 1-242
            prefixes.append(country_code + "".join(groups))
        elif re.search(_DASH, listed):
            prefixes += _range(parts, cell)
        else:
            prefixes += parts
    if not prefixes and not country_code:
        raise UserError("the prefix is missing")
    return [_international(prefix, region) for prefix in prefixes or [country_code]]


def _listed_prefixes(cell: str, country_code: str) -> list[str]:
    """In `1-809, 829, 849`, the country code of the first holds for the other area codes too."""
    listed = []
    for text in filter(str.strip, _BETWEEN_PREFIXES.split(cell)):
        text = re.sub(r"""^['="]+|\.0+$|[*xX%"]+$""", "", text.strip())
        text = re.sub("[()]", " ", text.replace("(0)", "")).strip()
        if not re.fullmatch(rf"[+0-9]([+0-9\s]|{_DASH})*", text):
            raise UserError(f"{quoted(cell)} is not a prefix such as 4420 or +4420")
        listed.append(text)
    groups = re.findall("[0-9]+", listed[0]) if listed else []
    if country_code or len(groups) != 2 or int(groups[0]) not in COUNTRY_CODE_TO_REGION_CODE:
        return listed
    code, area = groups
    is_area = re.compile(rf"(?!{code})[0-9]{{1,{len(area) + 1}}}").fullmatch
    return [code + text if is_area(text) else text for text in listed]


def _without_national_prefix(groups: list[str], country_code: str) -> list[str]:
    """An area code may be written as it is dialled at home, as 0161 is for +44 161. Italy's 0 is no such prefix."""
    if ndd_prefix_for_region(region_code_for_country_code(int(country_code)), strip_non_digits=True) != "0":
        return groups
    return [group.removeprefix("0") for group in groups] if groups and groups[0].startswith("0") else groups


def _are_whole_prefixes(parts: list[str]) -> bool:
    """Whether there are several, and each has the same country code and goes on beyond it, or is a satellite's code."""
    if len(parts) < 2:
        return False
    if all(len(part) == 3 and int(part) in SATELLITE_CODES for part in parts):
        return True
    code = country_code_of(parts[0])
    return bool(code) and all(part.startswith(code) and part != code for part in parts)


def country_code_of(digits: str) -> str:
    """It is empty if they begin with none."""
    return next((digits[:size] for size in (1, 2, 3) if int(digits[:size]) in COUNTRY_CODE_TO_REGION_CODE), "")


def _range(ends: list[str], cell: str) -> list[str]:
    is_range = len(ends) == 2 and len(ends[0]) == len(ends[1]) <= LONGEST_PREFIX
    if not is_range or not 0 <= int(ends[1]) - int(ends[0]) < WIDEST_RANGE:
        raise UserError(f"{quoted(cell)} is not a range such as 4471-4475, of at most {WIDEST_RANGE:,} prefixes")
    return [str(prefix) for prefix in range(int(ends[0]), int(ends[1]) + 1)]


def _international(prefix: str, region: str | None) -> str:
    digits = prefix
    if prefix.startswith("0"):
        digits = normalise_prefix(region, prefix).lstrip("+") if region else re.sub("^(00|011)", "", prefix)
    if digits.startswith("0") and not region:
        raise UserError(f"the prefix {quoted(prefix)} is a national one: set region, or write its country code")
    if digits.startswith("0") or not 0 < len(digits) <= LONGEST_PREFIX:
        raise UserError(f"{quoted(prefix)} is not a prefix: a country code and more, in up to {LONGEST_PREFIX} digits")
    return digits


class PriceReader:
    """Reads the prices of one column. The column as a whole settles whether 1,234 is more than a thousand."""

    def __init__(self, cells: Iterable[str], title: str) -> None:
        self._decimal_marks = rules.decimal_marks(set(cells))
        self.is_in_hundredths = names_cents(title)
        self.names_a_unit = self.is_in_hundredths or bool(re.search("[$€£]|USD|EUR|GBP", title))
        seconds = _SECONDS_IN_TITLE.search(title.lower())
        self._units_in_a_minute = 60 / int(seconds[1] or 1) if seconds else 1
        self._currency = ""

    def __call__(self, cell: str) -> float:
        """Of a span of prices, the highest."""
        if cell.lower() == "free":
            return 0.0
        ends = re.split(f"(?<![eE]){_DASH}|to", cell)
        if len(ends) > 2 or not all(map(str.strip, ends)):
            raise UserError(f"{quoted(cell)} is not a price of 0 or more, such as 0.25")
        return max(map(self._amount, ends)) * self._units_in_a_minute

    def _amount(self, text: str) -> float:
        amount, currency, is_hundredths = rules.check_money(text, self._decimal_marks)
        self._currency = self._currency or currency
        if currency and currency != self._currency:
            raise UserError(f"this price is in {currency} and an earlier one in {self._currency}: use one currency")
        return amount / 100 if self.is_in_hundredths or is_hundredths else amount


class DateReader:
    """Reads the dates of one column. Its title, or else one of the deck's dates, shows if the day is first."""

    def __init__(self, cells: Iterable[str], title: str, timezone: str, day_first: bool | None) -> None:
        plain_dates = sorted(date for date in map(day_and_month, set(cells)) if date and max(date) > 12)
        self._day_first = plain_dates[0][0] > 12 if plain_dates else day_first
        if order := re.search(r"\b(dd?\Wmm?|mm?\Wdd?)\Wyy", title.lower()):
            self._day_first = order[1].startswith("d")
        self._timezone = zone_in_title(title) or timezone

    def __call__(self, cell: str, is_an_end: bool = False) -> int | None:
        """None if it sets no bound. An end with no time of day is that day's."""
        is_far_off = re.search(r"(?<![\d:])(2[2-9]|[3-9]\d)\d\d[-/]|/2[2-9]\d\d", cell)
        if cell.lower() in _NO_DATE or is_placeholder(cell) or is_far_off:
            return None
        if re.fullmatch(r"\d{1,7}([.,]\d*)?", cell):
            raise UserError(f"the date {cell} is a bare number: write it as YYYY-MM-DD")
        cell = re.sub(r"^(\d{4})(\d\d)(\d\d)(?=$| )", r"\1-\2-\3", cell)
        cell = re.sub(r"^(\d\d?-[A-Za-z]{3}-)(\d\d)\b", r"\g<1>20\2", cell)  # as Excel shows a date: 01-Feb-24
        return parse_time(cell, self._timezone, self._day_first) + DAY * (is_an_end and is_date_alone(cell))


def read_seconds(cell: str) -> list[int]:
    """None, one length, or the two of an increment such as 30/6."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d.*|\d\d?-[A-Za-z]{3}", cell):
        raise UserError(f"a spreadsheet has turned an increment into the date {quoted(cell)}: keep that column text")
    parts = [] if cell in ("", "-") else [cell] if cell.count(":") == 2 else re.split("[-/+:x]", cell.lower())
    lengths_ms = [rules.milliseconds(part.strip(), "s") for part in parts]
    if len(parts) > 2 or any(ms is None or ms % SECOND or ms > LONGEST_INCREMENT_S * SECOND for ms in lengths_ms):
        raise UserError(f"{quoted(cell)} is not up to {LONGEST_INCREMENT_S} seconds, or an increment such as 60/60")
    return [(ms or 0) // SECOND for ms in lengths_ms]


def units_in_a_minute(cell: str) -> float:
    """Of the time that a rate is for, as in `1s`, `60` and `per minute`."""
    text = re.sub(r"^(?=[a-z])", "1 ", cell.lower().removeprefix("per ")) if cell else "60"
    if not (unit_ms := rules.milliseconds(text, "s")):
        raise UserError(f"the rate's unit {quoted(cell)} is not a length of time, such as 60s")
    return MINUTE / unit_ms
