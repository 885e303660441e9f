"""Where a number leads: a country, or a network that belongs to none.

A destination is a small number. The numbers shift when `phonenumbers` gains a region, so they are never stored.
"""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, REGION_CODE_FOR_NON_GEO_ENTITY, PhoneMetadata

NOWHERE = 0  # an extension, an emergency number, or no number at all
UNKNOWN_COUNTRY = 1  # an international attempt that no country code explains
OWN_COUNTRY = 2  # a national spelling, where no region says which country that is
SATELLITE_CODES = (870, 881, 882, 883)


class Territory(NamedTuple):
    calling_code: int
    region: str | None  # an ISO 3166 code

    def metadata(self) -> PhoneMetadata:
        if self.region is None:
            return PhoneMetadata.metadata_for_nongeo_region(self.calling_code)  # type: ignore[return-value]
        return PhoneMetadata.metadata_for_region(self.region)  # type: ignore[return-value]


# Of the regions that share a calling code, the main one comes first.
FIRST_REAL = 3
DESTINATIONS = [Territory(0, None)] * FIRST_REAL + [
    Territory(code, None if region == REGION_CODE_FOR_NON_GEO_ENTITY else region)
    for code, regions in sorted(COUNTRY_CODE_TO_REGION_CODE.items())
    for region in regions
]

_UNREAL_NAMES = ("no outside number", "an unknown country", "the home country")
_NETWORK_NAMES = {
    800: "international freephone",
    808: "international shared-cost services",
    870: "Inmarsat",
    878: "international personal numbers",
    881: "satellite networks",
    882: "international networks (+882)",
    883: "international networks (+883)",
    888: "disaster relief services",
    979: "international premium-rate services",
}
# Regions that the time zone database lacks, or names in a way that does not suit a sentence.
_REGION_NAMES = {
    "AC": "Ascension Island",
    "AS": "American Samoa",
    "CD": "DR Congo",
    "CF": "Central African Republic",
    "CG": "Republic of the Congo",
    "GB": "United Kingdom",
    "KP": "North Korea",
    "KR": "South Korea",
    "MF": "St Martin",
    "MM": "Myanmar",
    "SX": "Sint Maarten",
    "SZ": "Eswatini",
    "TA": "Tristan da Cunha",
    "VG": "British Virgin Islands",
    "VI": "US Virgin Islands",
    "WS": "Samoa",
    "XK": "Kosovo",
}


def destination_code(destination: int) -> str | None:
    """The ISO 3166 code, if the destination is a country."""
    return DESTINATIONS[destination].region


def destination_name(destination: int) -> str:
    """The name in English, such as "Somalia"."""
    if destination < FIRST_REAL:
        return _UNREAL_NAMES[destination]
    code, region = DESTINATIONS[destination]
    if region is None:
        return _NETWORK_NAMES.get(code, f"+{code}")
    return _region_names().get(region, region)


@cache
def _region_names() -> dict[str, str]:
    # `phonenumbers` has names too, but only in a package that takes seconds to import.
    lines = files("tzdata.zoneinfo").joinpath("iso3166.tab").read_text("utf-8").splitlines()
    return dict(line.split("\t")[:2] for line in lines if not line.startswith("#")) | _REGION_NAMES
