"""One cell of a rate deck. Each reader raises UserError with a sentence that follows the row's number."""

import re
from collections.abc import Iterable

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, ndd_prefix_for_region, region_code_for_country_code

from dialwatch.errors import UserError
from dialwatch.records.dialect import HUNDREDTHS_IN_TITLE
from dialwatch.records.faults import quoted
from dialwatch.records.times import day_and_month, parse_time
from dialwatch_core.numbers.destinations import SATELLITE_CODES
from dialwatch_core.numbers.prefixes import normalise_prefix
from dialwatch_core.numbers.prices import ALWAYS_MS

LONGEST_PREFIX = 15
WIDEST_RANGE = 10_000
DEAREST = 1e9
LONGEST_INCREMENT_S = 3600

_DASH = "[-\u2013\u2014]"
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₽₩₺₪₦¢]|[A-Za-z]{3}\.?|kr\.?|zł|ct|cents?|[Rpc]"
_PRICE = re.compile(
    rf"(?P<before>{_CURRENCY})?(?P<number>[0-9.,']*[0-9]\.?(?:[eE][-+]?[0-9]{{1,2}})?)(?P<after>{_CURRENCY})?"
    r"(?:(?:/|per)min(?:ute)?\.?)?"
)
_HUNDREDTHS = ("p", "c", "¢", "ct", "cts", "cent", "cents")
_SECONDS_IN_TITLE = re.compile(r"(?:per|/)[ _]?([1-9]\d*)?[ _]?s(?:ec|\b)")
_BETWEEN_PREFIXES = re.compile(r"[,;/|&\n]|\band\b|\s(?=\+)")
_AT_ONCE = ("", "-", "now", "current", "immediate", "immediately")
_MAY_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")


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
        numbers = (number for cell in set(cells) for number in re.findall(r"[0-9.,]*[0-9]", cell))
        plain = [re.findall("[.,]", number) for number in numbers if not _MAY_BE_THOUSANDS.fullmatch(number)]
        self._decimal_marks = {marks[-1] for marks in plain if marks and marks.count(marks[-1]) == 1}
        self.is_in_hundredths = bool(HUNDREDTHS_IN_TITLE.search(title.lower()))
        seconds = _SECONDS_IN_TITLE.search(title.lower())
        self._units_in_a_minute = 60 / int(seconds[1] or 1) if seconds else 1
        self._currency: str | None = None

    def __call__(self, cell: str) -> float:
        """Of a span of prices, the highest."""
        if not cell:
            raise UserError("the price is missing")
        if cell.lower() == "free":
            return 0.0
        ends = re.split(f"(?<![eE]){_DASH}|to", "".join(cell.split()))
        prices = [_PRICE.fullmatch(end) for end in ends]
        if len(prices) > 2 or not all(prices):
            raise UserError(f"{quoted(cell)} is not a price of 0 or more, such as 0.25")
        return max(self._amount(price) for price in prices if price) * self._units_in_a_minute

    def _amount(self, price: re.Match[str]) -> float:
        currency = price["before"] or price["after"]
        if currency and currency not in _HUNDREDTHS:
            if self._currency not in (None, currency):
                raise UserError(f"this price is in {currency} and an earlier one in {self._currency}: use one currency")
            self._currency = currency
        amount = self._number(price["number"].replace("'", ""))
        return amount / 100 if self.is_in_hundredths or currency in _HUNDREDTHS else amount

    def _number(self, text: str) -> float:
        marks = re.findall("[.,]", text)
        decimal_mark = marks[-1] if marks else "."
        if _MAY_BE_THOUSANDS.fullmatch(text) and decimal_mark not in self._decimal_marks:
            if self._decimal_marks:
                return float(text.replace(decimal_mark, ""))
            if decimal_mark == ",":
                raise UserError(f"{quoted(text)} may have a decimal comma or a thousands comma: write it with a point")
        grouping = "," if decimal_mark == "." else "."
        try:
            if grouping in text and not re.match(rf"[1-9]\d{{0,2}}(\{grouping}\d{{3}})+\{decimal_mark}", text):
                raise ValueError
            number = float(text.replace(grouping, "").replace(",", "."))
        except ValueError:
            raise UserError(f"{quoted(text)} is not a price such as 0.25") from None
        if number > DEAREST:
            raise UserError(f"{quoted(text)} is too large to be a price")
        return number


class DateReader:
    """Reads the effective dates of one column. Its title, or else one of its dates, shows if the day is first."""

    def __init__(self, cells: Iterable[str], title: str, timezone: str) -> None:
        title = title.lower()
        plain_dates = sorted(date for date in map(day_and_month, set(cells)) if date and max(date) > 12)
        self._day_first = plain_dates[0][0] > 12 if plain_dates else None
        if order := re.search(r"\b(dd?\Wmm?|mm?\Wdd?)\Wyy", title):
            self._day_first = order[1].startswith("d")
        self._timezone = timezone
        if zone := re.search(r"\b(?:utc|gmt) ?([+-]\d\d?)?", title):
            self._timezone = f"Etc/GMT{-int(zone[1] or 0):+}"  # these zones have the opposite sign

    def __call__(self, cell: str) -> int:
        if cell.lower() in _AT_ONCE:
            return ALWAYS_MS
        if re.fullmatch(r"\d{1,7}([.,]\d*)?", cell):
            raise UserError(f"the effective date {cell} is a bare number: write it as YYYY-MM-DD")
        cell = re.sub(r"^(\d{4})(\d\d)(\d\d)(?=$| )", r"\1-\2-\3", cell)
        cell = re.sub(r"^(\d\d?-[A-Za-z]{3}-)(\d\d)\b", r"\g<1>20\2", cell)  # as Excel shows a date: 01-Feb-24
        return parse_time(cell, self._timezone, self._day_first)


def read_seconds(cell: str) -> list[int]:
    """None, one number, or the two of an increment such as 30/6."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d.*|\d\d?-[A-Za-z]{3}", cell):
        raise UserError(
            f"a spreadsheet has turned an increment into the date {quoted(cell)}: format the column as text"
        )
    bare = re.sub(r"\.0+\b|\s|s(ec(ond)?s?)?", "", cell.lower())
    if not re.fullmatch(r"([0-9]{1,4}([-/+:x][0-9]{1,4})?)?", bare):
        raise UserError(f"{quoted(cell)} is not a number of seconds, or an increment such as 60/60")
    seconds = [int(part) for part in re.findall("[0-9]+", bare)]
    if max(seconds, default=0) > LONGEST_INCREMENT_S:
        raise UserError(f"{quoted(cell)} is over {LONGEST_INCREMENT_S} seconds")
    return seconds
