"""Places to call, the shape of their numbers, and what a minute costs. A number is its E.164 digits as an integer.

The country codes and leading digits are real. The prices are assumptions, of the order of a retail tariff.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PricedDestination:
    name: str
    code: str  # the country code, with the area code where countries share +1
    lead: str  # the digits that follow it
    digits: int  # how many more a number has
    rate: float  # a minute

    @property
    def prefix(self) -> str:
        return self.code + self.lead

    def numbers(self, keys: np.ndarray) -> np.ndarray:
        """One number for each key. Its free digits do not begin with 0 or 1, which many plans reserve."""
        unit = 10 ** (self.digits - 1)
        return int(self.prefix) * 10 * unit + 2 * unit + keys % (8 * unit)

    def random_numbers(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.numbers(rng.integers(10**9, size=count))


CHEAP = (
    PricedDestination("United States", "1", "212", 7, 0.02),
    PricedDestination("United Kingdom", "44", "207", 7, 0.02),
    PricedDestination("Germany", "49", "30", 8, 0.02),
    PricedDestination("France", "33", "14", 7, 0.02),
    PricedDestination("China", "86", "138", 8, 0.04),
    PricedDestination("India", "91", "98", 8, 0.04),
    PricedDestination("Spain", "34", "91", 7, 0.02),
    PricedDestination("Ireland", "353", "1", 7, 0.02),
    PricedDestination("Italy", "39", "34", 8, 0.08),
    PricedDestination("Netherlands", "31", "20", 7, 0.03),
    PricedDestination("Poland", "48", "50", 7, 0.07),
    PricedDestination("Australia", "61", "29", 7, 0.03),
    PricedDestination("Canada", "1416", "", 7, 0.02),
    PricedDestination("Japan", "81", "3", 8, 0.05),
    PricedDestination("Singapore", "65", "6", 7, 0.04),
    PricedDestination("Mexico", "52", "55", 8, 0.04),
    PricedDestination("Brazil", "55", "119", 8, 0.09),
)
MIDDLING = (
    PricedDestination("Turkey", "90", "532", 7, 0.22),
    PricedDestination("Pakistan", "92", "300", 7, 0.15),
    PricedDestination("Nigeria", "234", "803", 7, 0.2),
    PricedDestination("Bangladesh", "880", "17", 8, 0.1),
    PricedDestination("Philippines", "63", "917", 7, 0.2),
    PricedDestination("United Arab Emirates", "971", "50", 7, 0.25),
    PricedDestination("Ghana", "233", "24", 7, 0.35),
    PricedDestination("Kenya", "254", "72", 7, 0.28),
    PricedDestination("Egypt", "20", "10", 8, 0.2),
    PricedDestination("Ukraine", "380", "67", 7, 0.3),
    PricedDestination("Sri Lanka", "94", "77", 7, 0.25),
    PricedDestination("Nepal", "977", "984", 7, 0.25),
    PricedDestination("Afghanistan", "93", "70", 7, 0.35),
    PricedDestination("Jamaica", "1876", "3", 6, 0.35),
    PricedDestination("Dominican Republic", "1809", "", 7, 0.18),
    PricedDestination("Grenada", "1473", "41", 5, 0.4),
    PricedDestination("Antigua and Barbuda", "1268", "72", 5, 0.4),
    PricedDestination("Haiti", "509", "3", 7, 0.45),
    PricedDestination("Serbia", "381", "64", 7, 0.45),
    PricedDestination("Bosnia and Herzegovina", "387", "61", 6, 0.48),
    PricedDestination("Albania", "355", "69", 7, 0.5),
    PricedDestination("Moldova", "373", "69", 6, 0.45),
    PricedDestination("Azerbaijan", "994", "50", 7, 0.45),
    PricedDestination("Latvia", "371", "2", 7, 0.3),
    PricedDestination("Lithuania", "370", "6", 7, 0.25),
)
PRICED = (
    PricedDestination("Somalia", "252", "61", 7, 0.8),
    PricedDestination("Cuba", "53", "5", 7, 1.0),
    PricedDestination("Morocco", "212", "66", 7, 0.65),
    PricedDestination("Tunisia", "216", "2", 7, 1.1),
    PricedDestination("Algeria", "213", "55", 7, 0.8),
    PricedDestination("Zimbabwe", "263", "77", 7, 0.65),
    PricedDestination("Gambia", "220", "7", 6, 0.85),
    PricedDestination("DR Congo", "243", "81", 7, 0.7),
    PricedDestination("Eritrea", "291", "7", 6, 0.6),
    PricedDestination("Sierra Leone", "232", "76", 6, 0.8),
    PricedDestination("Guinea", "224", "62", 7, 0.8),
    PricedDestination("Liberia", "231", "77", 7, 0.7),
    PricedDestination("Burundi", "257", "79", 6, 0.9),
    PricedDestination("Chad", "235", "66", 6, 0.9),
    PricedDestination("Madagascar", "261", "32", 7, 1.1),
    PricedDestination("Maldives", "960", "7", 6, 1.4),
    PricedDestination("Seychelles", "248", "25", 5, 1.2),
    PricedDestination("Papua New Guinea", "675", "70", 6, 1.3),
    PricedDestination("Samoa", "685", "72", 5, 1.4),
    PricedDestination("Tonga", "676", "77", 5, 1.2),
    PricedDestination("Solomon Islands", "677", "74", 5, 1.6),
    PricedDestination("Vanuatu", "678", "5", 6, 1.5),
)
# Few people live at the end of these.
REMOTE = (
    PricedDestination("Inmarsat", "870", "77", 7, 6.0),
    PricedDestination("Iridium", "881", "6", 8, 5.0),
    PricedDestination("Thuraya", "882", "16", 8, 4.0),
    PricedDestination("Ascension Island", "247", "6", 4, 2.5),
    PricedDestination("Latvia special services", "371", "81", 6, 1.5),
    PricedDestination("Austria special services", "43", "820", 6, 0.6),
)
BY_NAME = {destination.name: destination for destination in (*CHEAP, *MIDDLING, *PRICED, *REMOTE)}


@dataclass(frozen=True)
class Home:
    """The operator's own country."""

    region: str
    timezone: str
    utc_offset_hours: int  # in January; the simulated clock has no summer time
    fixed: PricedDestination
    mobile: PricedDestination
    premium: PricedDestination
    voting: PricedDestination
    costly: tuple[PricedDestination, ...]  # at modest prices, of which the holder of the number still gets a share
    toll_free: PricedDestination

    def ordinary(self, keys: np.ndarray) -> np.ndarray:
        """One number for each key: three in five are mobiles."""
        return np.where(keys % 5 < 3, self.mobile.numbers(keys), self.fixed.numbers(keys))


BRITAIN = Home(
    "GB",
    "Europe/London",
    0,
    PricedDestination("United Kingdom", "44", "207", 7, 0.01),
    PricedDestination("United Kingdom mobile", "44", "785", 7, 0.04),
    PricedDestination("United Kingdom premium rate", "44", "909", 7, 1.5),
    PricedDestination("United Kingdom voting", "44", "901", 7, 0.6),
    (
        PricedDestination("United Kingdom personal numbers", "44", "701", 7, 0.35),
        PricedDestination("United Kingdom service numbers", "44", "871", 7, 0.15),
    ),
    PricedDestination("United Kingdom toll-free", "44", "800", 7, 0.0),
)
AMERICA = Home(
    "US",
    "America/Chicago",
    -6,
    PricedDestination("United States", "1", "312", 7, 0.01),
    PricedDestination("United States mobile", "1", "773", 7, 0.01),
    PricedDestination("United States premium rate", "1", "9007", 6, 2.5),
    PricedDestination("United States voting", "1", "9002", 6, 1.0),
    (
        PricedDestination("United States rural Iowa", "1", "712432", 4, 0.07),
        PricedDestination("United States rural South Dakota", "1", "605475", 4, 0.12),
        PricedDestination("United States rural Minnesota", "1", "218339", 4, 0.18),
    ),
    PricedDestination("United States toll-free", "1", "800", 7, 0.0),
)
GERMANY = Home(
    "DE",
    "Europe/Berlin",
    1,
    PricedDestination("Germany", "49", "30", 8, 0.02),
    PricedDestination("Germany mobile", "49", "171", 7, 0.06),
    PricedDestination("Germany premium rate", "49", "9005", 6, 2.0),
    PricedDestination("Germany voting", "49", "1377", 6, 1.0),
    (
        PricedDestination("Germany shared cost", "49", "1805", 6, 0.2),
        PricedDestination("Germany personal numbers", "49", "700", 8, 0.42),
    ),
    PricedDestination("Germany toll-free", "49", "800", 7, 0.0),
)
AUSTRALIA = Home(
    "AU",
    "Australia/Brisbane",
    10,
    PricedDestination("Australia", "61", "73", 7, 0.02),
    PricedDestination("Australia mobile", "61", "41", 7, 0.1),
    PricedDestination("Australia premium rate", "61", "1900", 6, 2.2),
    PricedDestination("Australia voting", "61", "1902", 6, 0.55),
    (
        PricedDestination("Australia shared cost", "61", "1300", 6, 0.16),
        PricedDestination("Australia satellite", "61", "147", 6, 0.45),
    ),
    PricedDestination("Australia toll-free", "61", "1800", 6, 0.0),
)

Deck = dict[str, tuple[float, str]]  # prefix -> rate a minute and name


def make_deck(rng: np.random.Generator, home: Home, markup: float, zones: tuple[float, ...]) -> Deck:
    """Every operator has its own prices. With `zones`, each foreign price is rounded to the nearest of those."""
    deck: Deck = {}
    for destination in BY_NAME.values():
        rate = destination.rate * markup * rng.lognormal(0, 0.25)
        if zones:
            rate = min(zones, key=lambda zone: abs(np.log(zone / rate)))
        deck[destination.prefix] = (round(rate, 4), destination.name)
        deck.setdefault(destination.code, deck[destination.prefix])
    deck[home.fixed.code] = (home.fixed.rate, home.fixed.name)
    for destination in (home.fixed, home.mobile, home.premium, home.voting, *home.costly):
        deck[destination.prefix] = (destination.rate, destination.name)
    return dict(sorted(deck.items()))


def look_up(deck: Deck, digits: str) -> tuple[float, str]:
    """The rate and name of the longest prefix that matches."""
    for length in range(min(len(digits), 7), 0, -1):
        if row := deck.get(digits[:length]):
            return row
    raise KeyError(f"the deck has no price for +{digits}")
