"""A simulated month about money: toll fraud among honest callers, with accounts and a rate deck.

`variants` describes the operators, `destinations` their numbers and prices, and `network` their customers.
`honest` and `frauds` add calls to a network, and `heavy` and `slow` add those of hard traffic. `costless` adds
the frauds that cost nothing, `businesses` their look-alikes, and `signalling` caller ids, addresses and responses.
`scenario` puts these together.
"""

from dialwatch.simulator.toll.scenario import TollTraffic, simulate_toll_fraud
from dialwatch.simulator.toll.variants import VARIANTS

__all__ = ["VARIANTS", "TollTraffic", "simulate_toll_fraud"]
