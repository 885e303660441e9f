"""A simulated wholesale trunk: one customer with a network behind it, whose every call is foreign.

`variants` describes the trunks, `trunk` makes their honest calls and their frauds, and `scenario` prices them.
"""

from dialwatch.simulator.wholesale.scenario import LAYOUTS, Surge, WholesaleTraffic, simulate_wholesale
from dialwatch.simulator.wholesale.variants import TRUNKS

__all__ = ["LAYOUTS", "TRUNKS", "Surge", "WholesaleTraffic", "simulate_wholesale"]
