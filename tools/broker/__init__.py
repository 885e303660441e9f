"""One Apache Kafka broker on loopback, from jars that Maven resolves."""

from tools.broker.java import missing
from tools.broker.launcher import Broker

__all__ = ["Broker", "missing"]
