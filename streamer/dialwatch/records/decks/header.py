"""Which column of a rate deck holds what, by its header or, with no header, by its cells.

A column that bears on the price is never passed over. It is a field here, or else the deck is refused.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dialwatch.errors import UserError
from dialwatch.records.dialect import plain_name
from dialwatch.records.faults import quoted
from dialwatch.records.tables import HEADER_WITHIN_LINES as HEADER_WITHIN_ROWS
from dialwatch.records.times import is_placeholder

Row = tuple[int, list[str]]  # the row's number, counted from 1, and its cells

_PRICE = "rate|price|cost|charge|tariff|permin|ppm"
_SECONDS = "(ins(ec(ond)?s?)?|s|secs?|seconds)?"
_LENGTH = "incr?|increment|interval|dur|duration|time|block|pulse|bill|period"
_DATE = r"(date|datetime)?(utc|gmt|[dmyhs\d])*"
_MONEY = "(usd|eur|gbp|chf|cad|aud|cents?|pence)?"
_JURISDICTION = "inter(state)?|intra(state)?|ind(et(erm.*)?)?|ij|local|nonjuris.*|unknown(juris.*)?|undetermined"
# Of what was, of the carrier's own cost beside a selling price, and of what only names or counts.
_NOT_A_PRICE = re.compile(
    "^(old|prev|last|current|original|buy|vendor|supplier|announce)|(?<!ex)change|diff|delta|variation|trend|margin"
    "|status|type|name|code|prefix|(rate|tariff|ratecard)(plan|deck|cent(er|re)|group|table|sheet)|^id|(?<!val)id$"
    "|^(asr|acd|pdd|lat(itude)?$|lon(gitude)?$)|version|length|digits|tollfree"
    "|^(mcc|mnc|weight|priority)|creat|updat|modif|issued|publish|generat|import|added|timestamp"
)
_BEARS_ON_THE_PRICE = re.compile(
    f"{_PRICE}|fee|tax|^vat|discount|markup|factor|multipl|unit|free|grace|includ|round|block|increment|interval|pulse"
    "|^min(imum)?(?!ute)|peak|weekend|weekday|timeband|timeofday|(start|end|from|to)(time|hour|day)|^days|origin"
    "|expir|until|valid|package|bundle|^max|cap$|ceiling|floor|levy|duty"
)
_TERMS_IN_A_CELL = re.compile(r"(off.?)?peak|weekend|flat( rate)?|(per.)?sec(ond)?s?|per.call", re.I)
_AMOUNT = re.compile(r"\W?\d*[.,]\d+ ?\W?|\d\d?/\d\d?")
_DAY = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\w{1,3}[-/.]\d\d).*")
_USUAL_INCREMENTS = {"6", "30", "60"}
_NEUTRAL = re.compile(r"\W*(0*[.,]?0*s?|n/?a|no|none|false|any|all)\W*|10079|23:59(:59)?|00:00(:00)?", re.I)

# Each field's names, as plain_name spells them, best first. A column goes to the first field that names it.
_NAMES = {
    "npanxx": ["1?npanxx(x|y|block)?(prefix|code)?"],
    "prefix": [
        "(dial(l?ing)?|destination|number|e164|phone|full)?prefix(es)?|e164|(dial(l?ing)?|destination|full)codes?",
        "codes?|dial(led)?digits|lrn",
    ],
    "npa": ["npa"],
    "nxx": ["nxx"],
    "country_code": ["(country|calling|countrycalling|countrydial(l?ing)?)(codes?|prefix)|cc"],
    "area_code": ["(area|city|network|breakout)codes?"],
    "effective": [
        f"(rate|date)?(eff(ective)?|valid|start|activation)(from|since|on)?{_DATE}",
        "date|from|effectivetime",
    ],
    "effective_time": [r"(effective|eff|start)?time(utc|gmt|[hms\d])*"],
    "until": [
        f"(rate|date)?((effective|valid)?(end|stop|until|till?|through|thru)|(effective|valid)to|expir(y|es|ation))(on|at)?{_DATE}",
        "to|todate|dateto|(termination|deactivation|cease)date",
    ],
    "included_s": [f"(included|free)(time|duration)?{_SECONDS}"],
    "grace_s": [f"grace(time|period)?{_SECONDS}"],
    "shortest_s": ["minim(al|um)time(to)?charge|(rate)?nochargetime"],
    "least_cost": [f"min(imum|imal)?(call)?(charge|cost|fee|price)(percall)?{_MONEY}"],
    "first_s": [f"((initial|init|first|min|minimum|rateminimum)(billing|call)?({_LENGTH})?|interval1){_SECONDS}"],
    "step_s": [
        f"(next|sub|subsequent|additional|billing|bill|rate)?(incr?(dur(ation)?)?|increments?|intervals?|block|pulse|step){_SECONDS}",
        f"(billing(terms)?|intervaln|mininc|rounding(rules?)?|next|subsequent|chargeperiod){_SECONDS}",
    ],
    "unit": [f"(rate|price|billing|charge)?unit{_SECONDS}|per|uom|unitofmeasure"],
    "connect_fee": ["(?!old|prev|buy|.*after).*(connect|setup|flagfall|percall|callsurcharge).*"],
    "surcharge": [f".*surcharge{_MONEY}(per)?min(ute)?{_MONEY}|perminutesurcharge{_MONEY}"],
    "jurisdiction": ["jurisdiction(type)?|juris"],
    "jurisdiction_rates": [f"(new)?({_PRICE})?({_JURISDICTION})({_PRICE})?{_MONEY}((per)?min(ute)?)?"],
    "name": ["(destination|route|breakout|prefix)(name)?", "name|description", "country(name)?|region|zone|location"],
    "currency": ["currency(code)?"],
    "status": ["(rate|code)?(status|change)|comments?|remarks?"],
    "rate": [
        "rate|rateinitial",
        f"(new|sell|retail).*({_PRICE}).*",
        f"(?!.*({_NOT_A_PRICE.pattern}|date|increment|currency|minimum|surcharge)).*({_PRICE}).*",
        "(usd|eur|gbp|chf|cad|aud)(min|minute)?",
        f"current.*({_PRICE}).*|buy(ing)?(rate|price)",
    ],
}
_ANY_ONE_WILL_DO = ("name", "status")  # of several columns that could be this field
_ALL_COUNT = ("connect_fee", "jurisdiction_rates", "first_s")
_BUYING_TERMS = {"buyrateinitblock": "first_s", "buyrateincrement": "step_s"}


class DeckColumns(NamedTuple):
    places: dict[str, list[int]]  # by field
    header: list[str]  # empty if there is none
    first_row: int  # the index of the first row of prices

    def title(self, *places: int) -> str:
        """It may give the column's unit."""
        return self.header[places[0]] if self.header and places else ""

    def of(self, *fields: str) -> list[int]:
        return [place for field in fields for place in self.places.get(field, ())]

    @property
    def is_north_american(self) -> bool:
        return bool(self.places.keys() & {"npanxx", "npa", "jurisdiction_rates", "jurisdiction"})


def columns_by_header(rows: Sequence[Row]) -> DeckColumns | None:
    for index, (number, cells) in enumerate(rows[:HEADER_WITHIN_ROWS]):
        found = _named_columns(cells)
        if "npanxx" in found:
            found["prefix"] = found["npanxx"]
        has_prefix = bool(found.keys() & {"prefix", "country_code", "npa"})
        if not has_prefix and _holds_prefixes(found.get("name"), rows, index):
            found["prefix"] = found.pop("name")
        if "effective" not in found:
            found.pop("effective_time", None)
        if not found.keys() & {"rate", "jurisdiction_rates"} or not (has_prefix or "prefix" in found):
            continue
        for field, places in found.items():
            if len(places) > 1 and field not in (*_ANY_ONE_WILL_DO, *_ALL_COUNT):
                names = " or ".join(quoted(cells[place]) for place in places)
                raise UserError(f"row {number}: the {field} could be {names}: keep one, or name it {field}")
        plain = list(map(plain_name, cells))
        if [plain[place] for place in found.get("rate", ())] == ["buyrate"]:
            found |= {field: [plain.index(name)] for name, field in _BUYING_TERMS.items() if name in plain}
        if "ratecost" in plain and "ratesurcharge" in plain:  # Kazoo's, which is charged once
            found.setdefault("connect_fee", []).append(plain.index("ratesurcharge"))
        found["rate"] = found.get("rate", []) + found.get("jurisdiction_rates", [])
        return DeckColumns(found, cells, index + 1)
    return None


def refuse_unused_columns(columns: DeckColumns, rows: Sequence[Row]) -> None:
    """One bears on the price if its title says so, or if its cells look so. It may be empty, or all 0."""
    used = {place for places in columns.places.values() for place in places}
    for place, title in enumerate(columns.header):
        name = plain_name(title)
        if place in used:
            continue
        filled = {cells[place]: number for number, cells in reversed(rows)}
        telling = [cell for cell in filled if not (_NEUTRAL.fullmatch(cell) or is_placeholder(cell))]
        is_harmless = _NOT_A_PRICE.search(name) and not re.match("origin(?!al)", name)
        if is_harmless or not (_BEARS_ON_THE_PRICE.search(name) or _look_like_terms(telling)):
            telling = list(filter(_TERMS_IN_A_CELL.fullmatch, telling))
        if telling:
            cell = min(telling, key=filled.__getitem__)
            raise UserError(
                f"row {filled[cell]}: the column {quoted(title)} has {quoted(cell)}, which may bear on the price and "
                "cannot be applied: work it into the rate or a connect fee, or delete the column"
            )


def _look_like_terms(cells: Sequence[str]) -> bool:
    """Amounts, dates, or the seconds that calls are billed in."""
    are_increments = not _USUAL_INCREMENTS.isdisjoint(cells) and {*cells} <= {"1", *_USUAL_INCREMENTS}
    return are_increments or all(map(_AMOUNT.fullmatch, cells)) or all(map(_DAY.fullmatch, cells))


def columns_by_content(rows: Sequence[Row]) -> DeckColumns | None:
    """A prefix, a price and perhaps a name, in any order. More numbers than that need a header."""
    for index, (number, cells) in enumerate(rows[:HEADER_WITHIN_ROWS]):
        filled = [place for place, cell in enumerate(cells) if cell]
        if len(filled) < 2:  # a title
            continue
        numbers = [place for place in filled if _is_number(cells[place])]
        prefixes = [place for place in numbers if _is_prefix(cells[place])]
        if len(numbers) < 2 or not prefixes:
            return None
        if len(numbers) > 2:
            raise UserError(f"row {number} has several numbers and there is no header: add one, such as prefix,rate")
        places = {"prefix": prefixes[:1], "rate": [place for place in numbers if place != prefixes[0]]}
        names = [place for place in filled if place not in numbers]
        return DeckColumns(places | ({"name": names[:1]} if names else {}), [], index)
    return None


def seems_to_hold_prices(rows: Sequence[Row]) -> bool:
    """Whether one of a sheet's first rows has a prefix and another number."""
    for _, cells in rows[:HEADER_WITHIN_ROWS]:
        if any(map(_is_prefix, cells)) and sum(map(_is_number, cells)) > 1:
            return True
    return False


def _named_columns(cells: Sequence[str]) -> dict[str, list[int]]:
    free = {place: plain_name(cell) for place, cell in enumerate(cells) if 0 < len(cell) <= 80}
    found = {}
    for field, patterns in _NAMES.items():
        for pattern in patterns:
            if places := [place for place, name in free.items() if re.fullmatch(pattern, name)]:
                found[field] = places
                free = {place: name for place, name in free.items() if place not in places}
                break
    return found


def _holds_prefixes(places: list[int] | None, rows: Sequence[Row], header: int) -> bool:
    """Some decks call the prefix the destination."""
    below = rows[header + 1][1] if header + 1 < len(rows) else []
    return places is not None and places[0] < len(below) and _is_prefix(below[places[0]])


def _is_prefix(cell: str) -> bool:
    return re.fullmatch(r"\+?[0-9][0-9 -]*", cell) is not None


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[^\w]*\d[\d\W]*([A-Z]{3})?", cell) is not None
