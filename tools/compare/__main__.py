"""Measure detection against other detectors, on the same calls and labels, over several seeds."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import mean

from threadpoolctl import threadpool_limits

from dialwatch.errors import UserError
from dialwatch.simulator.kinds import FRAUDS
from dialwatch.simulator.toll import VARIANTS as OPERATORS
from dialwatch.simulator.wholesale import LAYOUTS, TRUNKS
from tools.broker.java import BUILD
from tools.compare import attacks, learning
from tools.compare.money import Figures, online, with_no_labels
from tools.compare.proposals import proposals
from tools.compare.ranking import rank
from tools.compare.reddit import reddit
from tools.compare.scenarios import VARIANTS
from tools.compare.streams import drift, new_fraud, rare_fraud
from tools.compare.verdicts import few_verdicts
from tools.compare.wholesale import wholesale

Experiment = Callable[[int], dict[str, dict[str, float]]]
EXPERIMENTS: dict[str, list[Experiment]] = {
    "reddit": [reddit],
    "peers": [partial(rank, variant=variant) for variant in VARIANTS],
    "queue": [few_verdicts],
    "new_fraud": [partial(new_fraud, kind=kind) for kind in FRAUDS],
    "drift": [drift],
    "rare_fraud": [rare_fraud],
}
# These pool their figures over the seeds, because one large fraud can decide a month.
MONEY_EXPERIMENTS: dict[str, Callable[..., Figures]] = {
    "money": with_no_labels,
    "live": partial(with_no_labels, live=True),
    "online": online,
    "attacks": attacks.attacks,
    "learning": learning.learning,
    "proposals": proposals,
}
DECKS = {"with": [True], "without": [False], "both": [True, False]}


def _arguments() -> argparse.Namespace:
    names = [*MONEY_EXPERIMENTS, "wholesale", *EXPERIMENTS]
    parser = argparse.ArgumentParser(prog="python -m tools.compare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), help="tune on 100 and up, never on 0 to 4")
    parser.add_argument(
        "--variants",
        nargs="+",
        choices=OPERATORS,
        default=list(OPERATORS),
        help="for money, live, online, attacks, learning, proposals",
    )
    parser.add_argument("--trunks", nargs="+", choices=TRUNKS, default=list(TRUNKS), help="for wholesale")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS, help="for wholesale")
    parser.add_argument("--deck", choices=DECKS, default="both", help="whether dialwatch gets the rate deck")
    parser.add_argument("--lines", type=int, default=attacks.LINES, help="for attacks and learning")
    parser.add_argument("--days", type=int, default=attacks.DAYS, help="for attacks and learning")
    parser.add_argument(
        "--parts", nargs="*", choices=learning.PARTS, default=learning.PARTS, help="for learning: its further runs"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--output", type=Path, default=BUILD / "compare.json")
    return parser.parse_args()


def _results(pool: Executor, name: str, args: argparse.Namespace) -> Iterator[Figures]:
    if name == "wholesale":
        yield wholesale(pool, args.trunks, args.seeds, args.layouts)
        return
    if name in MONEY_EXPERIMENTS:
        size = {"lines": args.lines, "days": args.days} if name in ("attacks", "learning") else {}
        if name == "learning":
            size["parts"] = args.parts
        for variant in args.variants:
            yield MONEY_EXPERIMENTS[name](pool, variant, args.seeds, DECKS[args.deck], **size)
        return
    runs = [pool.submit(experiment, seed) for experiment in EXPERIMENTS[name] for seed in args.seeds]
    for run in runs:
        yield {
            setting: {measure: [value] for measure, value in measures.items()}
            for setting, measures in run.result().items()
        }


def _print(figures: Figures) -> None:
    for setting, measures in figures.items():
        print(setting)
        for measure, values in measures.items():
            spread = f"  ({', '.join(f'{value:g}' for value in values)})" if len(values) > 1 else ""
            print(f"  {measure:<56}{mean(values):9.3f}{spread}")


def main() -> None:
    args = _arguments()
    figures: Figures = defaultdict(lambda: defaultdict(list))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(args.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        try:
            for found in chain.from_iterable(_results(pool, name, args) for name in args.only):
                for setting, measures in found.items():
                    for measure, values in measures.items():
                        figures[setting][measure] += [round(float(value), 4) for value in values]
                args.output.write_text(json.dumps(figures, indent=1) + "\n")
        except UserError as error:
            pool.shutdown(cancel_futures=True)
            sys.exit(str(error))
    _print(figures)


if __name__ == "__main__":
    main()
