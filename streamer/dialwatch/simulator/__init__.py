"""Simulated telephone traffic, with frauds, honest look-alikes and late labels.

`simulate` makes lines whose behaviour gives them away, such as SIM boxes and diallers. `simulate_toll_fraud` makes
traffic about money, with accounts and a rate deck. Both draw everyday calls from `habits`.
"""

from dialwatch.simulator.files import write_calls, write_labels, write_rates
from dialwatch.simulator.simulation import simulate
from dialwatch.simulator.toll import simulate_toll_fraud
from dialwatch.simulator.traffic import Traffic

__all__ = ["Traffic", "simulate", "simulate_toll_fraud", "write_calls", "write_labels", "write_rates"]
