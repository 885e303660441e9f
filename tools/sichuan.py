"""Do roles learned without labels tell fraud from honest use among real subscribers?

    python -m tools.sichuan

Each column is cut at its quintiles. For each of five folds, the other four alone decide the cuts, the roles,
how many there are, and a logistic model on the role probabilities. Writes build/sichuan.json, and exits 1
below AUC 0.92.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

from dialwatch_core import Power
from tools.datasets import data_folder

LEVELS = 5
ROLE_COUNTS = (17, 33)  # with the default role
FOLDS = 5
TARGET = 0.92
REPORT = Path("build/sichuan.json")


def load(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The subscribers' columns, with NaN for empty cells, and their labels."""
    frame = pd.read_csv(folder / "subscribers.csv.gz")
    return frame.drop(columns=["phone_no_m", "label"]).to_numpy(float), frame["label"].to_numpy()


def binned(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Each value's quantile among the training rows. Missing values stay missing."""
    cuts = np.nanquantile(values[train], np.arange(1, LEVELS) / LEVELS, axis=0)
    return np.where(np.isnan(values), np.nan, (values > cuts[:, None]).sum(axis=0))


def run_fold(
    X: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray, sweeps: int, seed: int
) -> tuple[int, float]:
    """The number of roles that the training rows prefer, and its AUC on the test rows."""
    logistic = LogisticRegression(max_iter=1000)
    active = {}
    inner_auc = {}
    for roles in ROLE_COUNTS:
        model = Power(roles, "categorical", sweeps=sweeps, seed=seed, n_levels=LEVELS).fit(X[train])
        active[roles] = model.transform(X)[:, 1:]
        inner_auc[roles] = cross_val_score(logistic, active[roles][train], labels[train], scoring="roc_auc").mean()
    roles = max(ROLE_COUNTS, key=inner_auc.__getitem__)
    logistic.fit(active[roles][train], labels[train])
    return roles, float(roc_auc_score(labels[test], logistic.decision_function(active[roles][test])))


def main() -> int:
    parser = argparse.ArgumentParser(description="Cross-validate a logistic model on unsupervised roles.")
    parser.add_argument("--sweeps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = data_folder("sichuan")
    if folder is None:
        parser.error("no sichuan folder under DIALWATCH_DATA; docs/models.md says where to get the data")

    values, labels = load(folder)
    folds = []
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=arguments.seed).split(values, labels):
        roles, auc = run_fold(binned(values, train), labels, train, test, arguments.sweeps, arguments.seed)
        folds.append({"roles": roles, "auc": auc})
        print(f"Fold {len(folds)} of {FOLDS}: {roles} roles, AUC {auc:.3f}", flush=True)
    auc = float(np.mean([fold["auc"] for fold in folds]))
    print(f"Mean AUC {auc:.3f} (target {TARGET})")
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text(json.dumps(vars(arguments) | {"auc": auc, "folds": folds}, indent=2), encoding="utf-8")
    return 0 if auc >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
