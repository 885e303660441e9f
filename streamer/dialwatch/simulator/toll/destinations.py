"""Places to call, the shape of their numbers, and what a minute costs. A number is its E.164 digits as an integer.

The country codes and leading digits are real. The prices are assumptions, of the order of a retail tariff.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Destination:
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
    Destination("United States", "1", "212", 7, 0.02),
    Destination("United Kingdom", "44", "207", 7, 0.02),
    Destination("Germany", "49", "30", 8, 0.02),
    Destination("France", "33", "14", 7, 0.02),
    Destination("China", "86", "138", 8, 0.04),
    Destination("India", "91", "98", 8, 0.04),
    Destination("Spain", "34", "91", 7, 0.02),
    Destination("Ireland", "353", "1", 7, 0.02),
    Destination("Italy", "39", "34", 8, 0.08),
    Destination("Netherlands", "31", "20", 7, 0.03),
    Destination("Poland", "48", "50", 7, 0.07),
    Destination("Australia", "61", "29", 7, 0.03),
    Destination("Canada", "1416", "", 7, 0.02),
    Destination("Japan", "81", "3", 8, 0.05),
    Destination("Singapore", "65", "6", 7, 0.04),
    Destination("Mexico", "52", "55", 8, 0.04),
    Destination("Brazil", "55", "119", 8, 0.09),
)
MIDDLING = (
    Destination("Turkey", "90", "532", 7, 0.22),
    Destination("Pakistan", "92", "300", 7, 0.15),
    Destination("Nigeria", "234", "803", 7, 0.2),
    Destination("Bangladesh", "880", "17", 8, 0.1),
    Destination("Philippines", "63", "917", 7, 0.2),
    Destination("United Arab Emirates", "971", "50", 7, 0.25),
    Destination("Ghana", "233", "24", 7, 0.35),
    Destination("Kenya", "254", "72", 7, 0.28),
    Destination("Egypt", "20", "10", 8, 0.2),
    Destination("Ukraine", "380", "67", 7, 0.3),
    Destination("Sri Lanka", "94", "77", 7, 0.25),
    Destination("Nepal", "977", "984", 7, 0.25),
    Destination("Afghanistan", "93", "70", 7, 0.35),
    Destination("Jamaica", "1876", "3", 6, 0.35),
    Destination("Dominican Republic", "1809", "", 7, 0.18),
    Destination("Grenada", "1473", "41", 5, 0.4),
    Destination("Antigua and Barbuda", "1268", "72", 5, 0.4),
    Destination("Haiti", "509", "3", 7, 0.45),
    Destination("Serbia", "381", "64", 7, 0.45),
    Destination("Bosnia and Herzegovina", "387", "61", 6, 0.48),
    Destination("Albania", "355", "69", 7, 0.5),
    Destination("Moldova", "373", "69", 6, 0.45),
    Destination("Azerbaijan", "994", "50", 7, 0.45),
    Destination("Latvia", "371", "2", 7, 0.3),
    Destination("Lithuania", "370", "6", 7, 0.25),
)
DEAR = (
    Destination("Somalia", "252", "61", 7, 0.8),
    Destination("Cuba", "53", "5", 7, 1.0),
    Destination("Morocco", "212", "66", 7, 0.65),
    Destination("Tunisia", "216", "2", 7, 1.1),
    Destination("Algeria", "213", "55", 7, 0.8),
    Destination("Zimbabwe", "263", "77", 7, 0.65),
    Destination("Gambia", "220", "7", 6, 0.85),
    Destination("DR Congo", "243", "81", 7, 0.7),
    Destination("Eritrea", "291", "7", 6, 0.6),
    Destination("Sierra Leone", "232", "76", 6, 0.8),
    Destination("Guinea", "224", "62", 7, 0.8),
    Destination("Liberia", "231", "77", 7, 0.7),
    Destination("Burundi", "257", "79", 6, 0.9),
    Destination("Chad", "235", "66", 6, 0.9),
    Destination("Madagascar", "261", "32", 7, 1.1),
    Destination("Maldives", "960", "7", 6, 1.4),
    Destination("Seychelles", "248", "25", 5, 1.2),
    Destination("Papua New Guinea", "675", "70", 6, 1.3),
    Destination("Samoa", "685", "72", 5, 1.4),
    Destination("Tonga", "676", "77", 5, 1.2),
    Destination("Solomon Islands", "677", "74", 5, 1.6),
    Destination("Vanuatu", "678", "5", 6, 1.5),
)
# Few people live at the end of these.
REMOTE = (
    Destination("Inmarsat", "870", "77", 7, 6.0),
    Destination("Iridium", "881", "6", 8, 5.0),
    Destination("Thuraya", "882", "16", 8, 4.0),
    Destination("Ascension Island", "247", "6", 4, 2.5),
    Destination("Latvia special services", "371", "81", 6, 1.5),
    Destination("Austria special services", "43", "820", 6, 0.6),
)
BY_NAME = {destination.name: destination for destination in (*CHEAP, *MIDDLING, *DEAR, *REMOTE)}


@dataclass(frozen=True)
class Home:
    """The operator's own country."""

    region: str
    timezone: str
    utc_offset_hours: int  # in January; the simulated clock has no summer time
    fixed: Destination
    mobile: Destination
    premium: Destination
    voting: Destination
    costly: tuple[Destination, ...]  # at modest prices, of which the holder of the number still gets a share
    toll_free: Destination

    def ordinary(self, keys: np.ndarray) -> np.ndarray:
        """One number for each key: three in five are mobiles."""
        return np.where(keys % 5 < 3, self.mobile.numbers(keys), self.fixed.numbers(keys))


BRITAIN = Home(
    "GB",
    "Europe/London",
    0,
    Destination("United Kingdom", "44", "207", 7, 0.01),
    Destination("United Kingdom mobile", "44", "785", 7, 0.04),
    Destination("United Kingdom premium rate", "44", "909", 7, 1.5),
    Destination("United Kingdom voting", "44", "901", 7, 0.6),
    (
        Destination("United Kingdom personal numbers", "44", "701", 7, 0.35),
        Destination("United Kingdom service numbers", "44", "871", 7, 0.15),
    ),
    Destination("United Kingdom toll-free", "44", "800", 7, 0.0),
)
AMERICA = Home(
    "US",
    "America/Chicago",
    -6,
    Destination("United States", "1", "312", 7, 0.01),
    Destination("United States mobile", "1", "773", 7, 0.01),
    Destination("United States premium rate", "1", "9007", 6, 2.5),
    Destination("United States voting", "1", "9002", 6, 1.0),
    (
        Destination("United States rural Iowa", "1", "712432", 4, 0.07),
        Destination("United States rural South Dakota", "1", "605475", 4, 0.12),
        Destination("United States rural Minnesota", "1", "218339", 4, 0.18),
    ),
    Destination("United States toll-free", "1", "800", 7, 0.0),
)
GERMANY = Home(
    "DE",
    "Europe/Berlin",
    1,
    Destination("Germany", "49", "30", 8, 0.02),
    Destination("Germany mobile", "49", "171", 7, 0.06),
    Destination("Germany premium rate", "49", "9005", 6, 2.0),
    Destination("Germany voting", "49", "1377", 6, 1.0),
    (
        Destination("Germany shared cost", "49", "1805", 6, 0.2),
        Destination("Germany personal numbers", "49", "700", 8, 0.42),
    ),
    Destination("Germany toll-free", "49", "800", 7, 0.0),
)
AUSTRALIA = Home(
    "AU",
    "Australia/Brisbane",
    10,
    Destination("Australia", "61", "73", 7, 0.02),
    Destination("Australia mobile", "61", "41", 7, 0.1),
    Destination("Australia premium rate", "61", "1900", 6, 2.2),
    Destination("Australia voting", "61", "1902", 6, 0.55),
    (
        Destination("Australia shared cost", "61", "1300", 6, 0.16),
        Destination("Australia satellite", "61", "147", 6, 0.45),
    ),
    Destination("Australia toll-free", "61", "1800", 6, 0.0),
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
