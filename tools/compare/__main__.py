"""Measure detection against other detectors, on the same calls and labels, over several seeds."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

from threadpoolctl import threadpool_limits

from dialwatch.errors import UserError
from dialwatch.simulator.kinds import FRAUDS
from tools.broker.java import BUILD
from tools.compare.ranking import rank
from tools.compare.reddit import reddit
from tools.compare.scenarios import VARIANTS
from tools.compare.streams import drift, new_fraud, rare_fraud

Experiment = Callable[[int], dict[str, dict[str, float]]]
EXPERIMENTS: dict[str, list[Experiment]] = {
    "reddit": [reddit],
    "peers": [partial(rank, variant=variant) for variant in VARIANTS],
    "new_fraud": [partial(new_fraud, kind=kind) for kind in FRAUDS],
    "drift": [drift],
    "rare_fraud": [rare_fraud],
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.compare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="tune on 100 and up, never on 0 to 4")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--output", type=Path, default=BUILD / "compare.json")
    args = parser.parse_args()
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(args.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        for run in [pool.submit(e, seed) for name in args.only for e in EXPERIMENTS[name] for seed in args.seeds]:
            try:
                found = run.result()
            except UserError as error:
                pool.shutdown(cancel_futures=True)
                sys.exit(str(error))
            for setting, measures in found.items():
                for measure, value in measures.items():
                    figures[setting][measure].append(round(float(value), 4))
            args.output.write_text(json.dumps(figures, indent=1) + "\n")
    for setting, runs in figures.items():
        print(setting)
        for measure, values in runs.items():
            print(f"  {measure:<34}{mean(values):7.3f}  ({min(values):.3f} to {max(values):.3f})")


if __name__ == "__main__":
    main()
