"""Run Apache Kafka on loopback until Ctrl-C or SIGTERM."""

import argparse
import contextlib
import signal
import sys
import time
from pathlib import Path

from tools.broker import Broker, missing
from tools.broker.java import BUILD


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.broker", description=__doc__)
    parser.add_argument("--port", type=int, default=9092, help="default: %(default)s")
    parser.add_argument("--folder", type=Path, help="keeps topics between runs; default: build/broker/PORT")
    args = parser.parse_args()
    if not 0 < args.port < 65536:
        parser.error("--port must be from 1 to 65535")
    if reason := missing():
        sys.exit(reason)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    folder = args.folder or BUILD / "broker" / str(args.port)
    try:
        with contextlib.suppress(KeyboardInterrupt), Broker(folder, args.port) as broker:
            print(f"Kafka is at {broker.bootstrap}, with its data in {folder}. Ctrl-C stops it.", flush=True)
            while broker.running:
                time.sleep(0.5)
            sys.exit(f"The broker stopped by itself; see {broker.log}")
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
