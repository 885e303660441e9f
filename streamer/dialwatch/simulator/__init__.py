"""Simulated telephone traffic, with frauds, honest look-alikes and late labels.

`simulate` makes lines whose behaviour gives them away, such as SIM boxes and diallers. `simulate_toll_fraud` makes
traffic about money, with accounts and a rate deck. Both draw everyday calls from `habits`. `simulate_wholesale`
makes the calls of one wholesale trunk.
"""

from dialwatch.simulator.files import write_calls, write_labels, write_rates
from dialwatch.simulator.simulation import simulate
from dialwatch.simulator.toll import simulate_toll_fraud
from dialwatch.simulator.traffic import Traffic
from dialwatch.simulator.wholesale import simulate_wholesale

__all__ = [
    "Traffic",
    "simulate",
    "simulate_toll_fraud",
    "simulate_wholesale",
    "write_calls",
    "write_labels",
    "write_rates",
]
