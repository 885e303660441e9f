"""Rough prices of a minute, for when there is no rate deck or the deck lacks a number.

They are relative: only their ratios mean anything. They follow general knowledge of wholesale termination rates, and
of the destinations that revenue-share fraud favours. They were not fitted to any data.
"""

from __future__ import annotations

import numpy as np

from dialwatch_core.numbers.destinations import DESTINATIONS, NOWHERE, SATELLITE_CODES, UNKNOWN_COUNTRY

HOME_RATE = 0.01
CHEAP_RATE = 0.03
USUAL_RATE = 0.15
HIGH_COST_RATE = 0.6
PREMIUM_RATE = 1.0
SATELLITE_RATE = 3.0

_CHEAP = """
    US CA MX PR GU VI BR AR CL CO PE CR
    GB GG IM JE IE FR DE NL BE LU AT CH IT VA ES PT DK SE NO FI AX IS PL CZ SK HU RO GR CY MT
    AU NZ JP KR CN HK TW SG MY TH IN BD IL
"""
_HIGH_COST = """
    CU HT FK
    AC SH TA IO SO SS ER DJ KM SC MG ST GQ GA CG CD CF TD BI GN GW GM SL LR MR TN DZ MW ZW LS
    KP TL MV
    CK FM KI NF NR NU PG SB TK TO TV VU WF WS
"""
_NETWORK_RATES = {800: CHEAP_RATE, 979: PREMIUM_RATE} | dict.fromkeys(SATELLITE_CODES, SATELLITE_RATE)


def rates_abroad() -> np.ndarray:
    """By destination, the price of a minute to an ordinary number there from another country."""
    by_region = dict.fromkeys(_CHEAP.split(), CHEAP_RATE) | dict.fromkeys(_HIGH_COST.split(), HIGH_COST_RATE)
    rates = np.array(
        [
            by_region.get(region, USUAL_RATE) if region else _NETWORK_RATES.get(code, HIGH_COST_RATE)
            for code, region in DESTINATIONS
        ]
    )
    rates[NOWHERE] = 0.0
    rates[UNKNOWN_COUNTRY] = USUAL_RATE
    return rates
