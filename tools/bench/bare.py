"""Consume and decode into columns, and nothing else: the ceiling for Python on this client."""

import argparse
import gc
import signal
import threading

import numpy as np
from confluent_kafka import Consumer, Message

from dialwatch.records.messages import CallDecoder, Dialect

BATCH = 1000  # larger is no faster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bootstrap", "group", "calls"):
        parser.add_argument(name)
    parser.add_argument("commit_ms", type=int)
    args = parser.parse_args()

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    decoder = CallDecoder(Dialect())
    consumer = Consumer(
        {
            "bootstrap.servers": args.bootstrap,
            "group.id": args.group,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": args.commit_ms,
            "fetch.queue.backoff.ms": 5,
            "fetch.wait.max.ms": 20,
            "queued.min.messages": 100_000,
            "max.partition.fetch.bytes": 256 << 10,
        }
    )
    consumer.subscribe([args.calls])
    gc.disable()  # the loop makes no cycles
    while not stop.is_set():
        if messages := consumer.consume(BATCH, 0.05):
            values = list(map(Message.value, messages))
            timestamps = np.array([message.timestamp()[1] for message in messages], np.int64)
            if rejects := decoder.decode(values, timestamps).rejects:
                raise RuntimeError(f"the load should be clean: {rejects[0]}")
    consumer.close()


if __name__ == "__main__":
    main()
