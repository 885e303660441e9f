"""The text of `debug_one`, which is River's name for the reasons behind one prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dialwatch_core.model.explanation import explain
from dialwatch_core.model.model import Model

_NO_CALLS = np.zeros(0, [(name, "i8") for name in ("minute", "tick_ms", "duration_ms", "peer", "direction")])


def listed(heading: str, reasons: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join([heading, *(f"- {reason['text']}" for reason in reasons)])


def of_codebook(model: Model, cells: np.ndarray) -> str:
    """River keeps no sample of lines, so the line is compared with the nearest normal prototype instead."""
    assert model.codebook is not None
    normal = model.prototype_of_row[model.judge(cells[None], np.inf)[0]["normal"]]
    population = replace(model.population, typical=np.exp(model.codebook.log_theta[normal]))
    found = explain(replace(model, population=population), cells, _NO_CALLS)
    nearest = found["prototype"]
    heading = f"Score {found['score']:.3f}: nearest to {nearest['label']} prototype {nearest['number']}"
    return listed(heading, found["reasons"]).replace("a typical line", "the nearest normal prototype")
