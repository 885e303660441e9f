"""Repeat the NIPS experiment of the POWER talk, and compare the roles with its table.

    python -m tools.nips

A published role is reproduced if half its words are among the top 50 of a fitted role that stands for no
other. Writes build/nips.json, and exits 1 if fewer than 8 of the 10 are.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from dialwatch_core import Power
from tools.datasets import data_folder

TOP_WORDS = 50
TARGET = 8
REPORT = Path("build/nips.json")


def load(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Which papers use which words, and the words."""
    words = np.array((folder / "vocab.nips.top1000.txt").read_text(encoding="utf-8").split())
    papers, used, _ = np.loadtxt(folder / "docword.nips.top1000.txt.gz", dtype=int, skiprows=3, unpack=True)
    X = np.zeros((papers.max(), len(words)))
    X[papers - 1, used - 1] = 1
    return X, words


def top_words(model: Power, X: np.ndarray, words: np.ndarray) -> list[list[str]]:
    """For each role but the default, the words of highest weight times KL divergence from all papers."""
    role = model.theta_[1:]
    overall = (X.sum(axis=0) + 1) / (len(X) + 2)
    divergence = role * np.log(role / overall) + (1 - role) * np.log((1 - role) / (1 - overall))
    return [words[np.argsort(-scores)[:TOP_WORDS]].tolist() for scores in model.weights_[1:] * divergence]


def match(published: list[list[str]], fitted: list[list[str]]) -> list[tuple[int, float]]:
    """Give each published role a fitted role of its own. Returns its index and the share of words found."""
    shares = np.array([[len(set(role) & set(top)) / len(role) for top in fitted] for role in published])
    rows, columns = linear_sum_assignment(len(published) * (shares >= 0.5) + shares, maximize=True)
    return [(int(column), float(shares[row, column])) for row, column in zip(rows, columns, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description="Repeat the NIPS experiment of the POWER talk.")
    parser.add_argument("--sweeps", type=int, default=2000, help="the last half are averaged")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = data_folder("nips")
    if folder is None:
        parser.error("no nips folder under DIALWATCH_DATA; docs/models.md says where to get the data")

    X, words = load(folder)
    published = json.loads((folder / "published_roles.json").read_text(encoding="utf-8"))
    print(f"Fitting 21 roles to {len(X)} papers by {len(words)} words, {arguments.sweeps} sweeps", flush=True)
    began = time.perf_counter()
    model = Power(21, "bernoulli", epsilon=1e-3, sweeps=arguments.sweeps, seed=arguments.seed).fit(X)
    seconds = time.perf_counter() - began

    fitted = top_words(model, X, words)
    pairs = dict(zip(published, match(list(published.values()), fitted), strict=True))
    print("published  fitted  alpha  found  top words")
    for name, (index, share) in pairs.items():
        print(f"{name:>9} {index + 1:>7} {model.alpha_[index + 1]:>6.2f} {share:>6.0%} ", *fitted[index][:8])
    reproduced = sum(share >= 0.5 for _, share in pairs.values())
    print(f"{reproduced} of {len(published)} published roles reproduced (target {TARGET}) in {seconds:.0f} s")

    report = vars(arguments) | {
        "reproduced": reproduced,
        "seconds": seconds,
        "published": {name: {"role": index + 1, "found": share} for name, (index, share) in pairs.items()},
        "roles": [{"role": i, "alpha": model.alpha_[i], "words": top} for i, top in enumerate(fitted, 1)],
    }
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text(json.dumps(report, indent=2), encoding="utf-8")
    return 0 if reproduced >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
