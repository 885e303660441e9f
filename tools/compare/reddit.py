"""Real labels: bots among Reddit accounts, with each comment as a one-second call."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from dialwatch.errors import UserError
from dialwatch.offline import training
from dialwatch_core.calls import DAY, HOUR, SECOND, Calls, Texts
from dialwatch_core.learning.examples import cells_of
from dialwatch_core.learning.labels import Label
from dialwatch_core.learning.training import Training
from dialwatch_core.windows.shape import DAY_MINUTES, Shape
from tools.compare.peers import boosted_trees
from tools.compare.ranking import trained
from tools.datasets import data_folder

FEW = 10  # comments an account. Settings were chosen on stretches from the middle of each account's history
SHAPE = Shape(3000 * DAY_MINUTES)


def _read() -> tuple[pd.DataFrame, pd.Series]:
    """The comments in order of time, and whether each account is a bot."""
    if (folder := data_folder("reddit")) is None:
        raise UserError("the Reddit data is missing: point DIALWATCH_DATA at the folder that holds reddit/")
    comments = pd.read_csv(folder / "calls.csv.gz").drop_duplicates().sort_values("start", kind="stable")
    labels = pd.read_csv(folder / "labels.csv", index_col="subscriber")
    return comments.assign(start_ms=comments["start"] * SECOND), labels["label"] == "fraud"


def _folds(bots: pd.Series, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedKFold(5, shuffle=True, random_state=seed).split(bots, bots))


def _gather(comments: pd.DataFrame, bots: pd.Series, seed: int) -> training.Gathered:
    calls = Calls.of(Texts.of(comments["subscriber"].tolist()), comments["start_ms"].to_numpy(), SECOND)
    labels = [Label(str(account), bool(bot)) for account, bot in bots.items()]
    return training.gather(SHAPE, [calls], labels, int(calls.ends.max()), seed)


def _our_auc(gathered: training.Gathered, bots: pd.Series, seed: int) -> float:
    """Five folds, with the held-out scores pooled. Roles are learned from all accounts, without labels."""
    examples = list(filter(None, gathered.examples))
    scores = np.zeros(len(bots))
    for taught, held_out in _folds(bots, seed):
        model = trained(gathered, [examples[i] for i in taught], Training(seed=seed))
        scores[held_out] = model.judge(cells_of(examples)[held_out], np.inf)["score"]
    return roc_auc_score(bots, scores)


def _timing(starts_ms: np.ndarray) -> list[float]:
    """What an analyst would compute from an account's times: the spread of its pauses, and its hours of the day."""
    pauses = np.log1p(np.diff(starts_ms) / SECOND)
    quarters = np.bincount(starts_ms // (6 * HOUR) % 4, minlength=4)
    span_days = np.ptp(starts_ms) / DAY
    return [*np.quantile(pauses, np.linspace(0, 1, 5)), pauses.mean(), pauses.std(), span_days, *quarters]


def _analysts_features(comments: pd.DataFrame, bots: pd.Series) -> pd.DataFrame:
    by_account = comments.groupby("subscriber")["start_ms"]
    return pd.DataFrame([_timing(by_account.get_group(account).to_numpy()) for account in bots.index])


def _our_counts(gathered: training.Gathered) -> pd.DataFrame:
    """All that the codebook sees, less the cells that are the same for everyone."""
    cells = cells_of(list(filter(None, gathered.examples)))
    return pd.DataFrame(cells[:, np.ptp(cells, axis=0) > 0])


def _trees_auc(features: pd.DataFrame, bots: pd.Series, seed: int) -> float:
    scores = np.zeros(len(bots))
    for taught, held_out in _folds(bots, seed):
        scores[held_out] = boosted_trees(features.iloc[taught], bots.to_numpy()[taught], features.iloc[held_out], seed)
    return roc_auc_score(bots, scores)


def reddit(seed: int) -> dict[str, dict[str, float]]:
    comments, bots = _read()
    found = {"reddit": {"AUC": _our_auc(_gather(comments, bots, seed), bots, seed)}}
    by_account = comments.groupby("subscriber")
    for which, few in {"first": by_account.head(FEW), "last": by_account.tail(FEW)}.items():
        gathered = _gather(few, bots, seed)
        found[f"reddit, the {which} {FEW} comments"] = {
            "AUC": _our_auc(gathered, bots, seed),
            "AUC of boosted trees": _trees_auc(_analysts_features(few, bots), bots, seed),
            "AUC of boosted trees on our counts": _trees_auc(_our_counts(gathered), bots, seed),
        }
    return found
