"""Simulated telephone traffic, with frauds, honest look-alikes and late labels."""

from dialwatch.simulator.files import write_calls, write_labels
from dialwatch.simulator.simulation import simulate
from dialwatch.simulator.traffic import Traffic

__all__ = ["Traffic", "simulate", "write_calls", "write_labels"]
