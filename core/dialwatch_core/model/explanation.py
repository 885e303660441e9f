"""Why a subscriber scores as it does, in terms that an analyst can check against its calls."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from dialwatch_core.calls import DIRECTIONS, MINUTE, SECOND, peer_text
from dialwatch_core.model.attributes import Attributes
from dialwatch_core.model.codebook import divergences
from dialwatch_core.model.model import Model
from dialwatch_core.windows.channels import Histogram

MOST_REASONS = 4
SHOWN_CALLS = 8
TELLING = 1.25  # times the normal share; a smaller difference tells an analyst nothing
_SPANS = {"window": "in the window", "day": "in the last 24 h", "latest": "in the latest calls"}
_BACKGROUND = ("usual", "past", "earlier")  # that a line has a past, or keeps its habits, is no reason to suspect it


def summarise(model: Model, cells: np.ndarray, judgement: np.void) -> dict[str, Any]:
    """The fields that every record about a subscriber has."""
    summary = {
        "counts": cells[:4].reshape(2, 2).tolist(),
        "score": float(judgement["score"]),
        "basis": model.basis,
        "model": model.version,
    }
    if not math.isnan(judgement["novelty"]):
        summary["novelty"] = float(judgement["novelty"])
    return summary


def explain(model: Model, cells: np.ndarray, calls: np.ndarray, by_novelty: bool = False) -> dict[str, Any]:
    """Reasons are the histograms that put the subscriber farther from normal than from fraud, or from everyone."""
    layout = model.layout
    judgement = model.judge(cells[None])[0]
    profile = layout.profiles(cells[None])[0]
    evidence = None
    prototype = None
    if model.codebook and model.codebook.complete:
        codebook = model.codebook
        nearest = model.prototype_of_row[[judgement["normal"], judgement["fraud"]]]
        to_normal, to_fraud = np.exp(codebook.log_weights[nearest]) * divergences(
            layout, profile, codebook.log_theta[nearest]
        )
        evidence = to_normal - to_fraud
        fraud = bool(judgement["score"] > 0.5)
        prototype = {
            "number": int(nearest[int(fraud)]),
            "label": "fraud" if fraud else "normal",
            "distance": round(float(judgement["distance"]), 4),
        }
    if evidence is None or by_novelty:
        evidence = divergences(layout, profile, model.population.log_theta)
    attributes = Attributes.of(model.shape)
    return {
        **summarise(model, cells, judgement),
        "probability": model.probability(float(judgement["score"])),
        "reasons": _reasons(model, cells.tolist(), evidence.tolist()),
        "prototype": prototype,
        "roles": model.roles.explain(attributes, attributes.levels(cells[None])[0]) if model.roles else [],
        "calls": [
            {
                "start": minute * MINUTE + tick - duration,
                "duration": duration / SECOND if duration % SECOND else duration // SECOND,
                "peer": peer_text(peer),
                "direction": DIRECTIONS[direction],
            }
            for minute, tick, duration, peer, direction in calls[
                ["minute", "tick_ms", "duration_ms", "peer", "direction"]
            ].tolist()
        ],
    }


def _reasons(model: Model, cells: list[int], evidence: list[float]) -> list[dict[str, Any]]:
    reasons: dict[tuple[str, str], dict[str, Any]] = {}
    weightiest: list[dict[str, Any]] = []
    against = [(part, histogram) for part, histogram in zip(evidence, model.layout.histograms, strict=True) if part > 0]
    total = sum(part for part, _ in against)
    typical = model.population.typical.tolist()
    for part, histogram in sorted(against, key=itemgetter(0), reverse=True):
        kind = (histogram.channel, histogram.kind.name)
        own = histogram.cells
        if kind not in reasons and any(cells[own]):
            if histogram.span == "amounts":
                about = histogram.kind.name
                reason = _amount(model, histogram, cells[own], typical[own])
            else:
                cell = _most_unusual(cells[own], typical[own])
                about = histogram.kind.cells[cell]
                reason = _share(model, histogram, cell, cells[own], typical[own])
            reason["weight"] = round(part / total, 3)
            if reason["observed"] > 0 and reason["observed"] >= TELLING * reason["normal"] and about not in _BACKGROUND:
                reasons[kind] = reason
            if not weightiest and reason["observed"] > reason["normal"]:
                weightiest = [reason]
            if len(reasons) == MOST_REASONS:
                break
    return list(reasons.values()) or weightiest


def _amount(model: Model, histogram: Histogram, counts: list[int], typical: list[float]) -> dict[str, Any]:
    """As for the other channels, `observed` and `normal` are shares: of the count and its yardstick together."""
    count, yardstick = counts
    usual = yardstick * typical[0] / (typical[1] or 1.0)
    what = in_words(model, count, histogram.kind.words[0])
    return {
        "channel": histogram.channel,
        "span": "window" if histogram.kind.name == "earlier" else "day",
        "observed": round(count / (count + yardstick), 4),
        "normal": round(max(usual, 1) / (max(usual, 1) + yardstick), 4),
        "text": f"{what}, where a typical line has {f'{usual:,.0f}' if usual >= 1 else 'under 1'}",
    }


def _most_unusual(counts: list[int], typical: list[float]) -> int:
    """The cell that adds most to the histogram's divergence from the average subscriber."""
    total = sum(counts)
    typical_total = sum(typical) or 1.0
    pairs = zip(counts, typical, strict=True)
    added = [n and n * math.log((n / total + 1e-4) / (t / typical_total + 1e-4)) for n, t in pairs]
    return added.index(max(added))


def _share(model: Model, histogram: Histogram, cell: int, counts: list[int], typical: list[float]) -> dict[str, Any]:
    total = sum(counts)
    observed = counts[cell] / total
    normal = typical[cell] / (sum(typical) or 1.0)
    what = in_words(model, counts[cell], cell_words(model, histogram, cell))
    return {
        "channel": histogram.channel,
        "span": _span(histogram),
        "observed": round(observed, 4),
        "normal": round(normal, 4),
        "text": f"{what} ({_percent(observed)} of {total:,}), where a typical line has {_percent(normal)}",
    }


def in_words(model: Model, count: int, words: str) -> str:
    """Such as "1 call to new numbers in the last 14 days", from a channel's words, which are plural and terse."""
    return f"{count:,} {_in_plain_words(words, count == 1, model.shape.window_minutes)}"


@lru_cache(maxsize=1024)
def _in_plain_words(words: str, is_one: bool, window_minutes: int) -> str:
    if is_one:
        words = re.sub(r"\b(call|pause|minute)s\b", r"\1", words, count=1)
    words = words.replace("last 24 h", "last 24 hours")
    words = words.replace("in the window before", "on record before")
    words = words.replace("the window", f"the last {_length(window_minutes)}")
    return words.replace("in the latest calls", "among its latest calls")


def _length(minutes: int) -> str:
    for unit, size in (("days", 1440), ("hours", 60)):
        if minutes > size and minutes % size == 0:
            return f"{minutes // size} {unit}"
    return f"{minutes} minutes"


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.0995 <= share <= 0.99 or share in (0, 1) else f"{share:.1%}"


def describe_codebook(model: Model) -> list[dict[str, Any]]:
    """Each prototype by the cells that it weighs and expects most beyond the average subscriber. Frauds first."""
    if (codebook := model.codebook) is None:
        return []
    described = []
    for k in np.lexsort((-codebook.use, ~codebook.fraud)).tolist():
        theta = np.exp(codebook.log_theta[k])
        traits = []
        excess = theta * (codebook.log_theta[k] - model.population.log_theta)
        for histogram, weight in zip(model.layout.histograms, np.exp(codebook.log_weights[k]), strict=True):
            cell = int(excess[histogram.cells].argmax())
            if histogram.span == "amounts" and excess[histogram.cells][cell] > 0.1:
                text = f"{'few' if cell else 'many'} {histogram.kind.words[0]}"
                traits.append((weight * excess[histogram.cells][cell], text))
            elif histogram.kind.rows == 1 and excess[histogram.cells][cell] > 0.1:
                text = f"{theta[histogram.cells][cell]:.0%} {cell_words(model, histogram, cell)}"
                traits.append((weight * excess[histogram.cells][cell], text))
        described.append(
            {
                "number": k,
                "label": "fraud" if codebook.fraud[k] else "normal",
                "use": float(codebook.use[k] / (codebook.use[codebook.fraud == codebook.fraud[k]].sum() or 1)),
                "traits": [text for _, text in sorted(traits, reverse=True)[:3]],
            }
        )
    return described


def cell_words(model: Model, histogram: Histogram, cell: int) -> str:
    """Such as "calls to new numbers in the last 24 h"."""
    span = "" if histogram.kind.name == "pace" else f" {_SPANS[_span(histogram)]}"
    return f"{_words(model, histogram, cell)}{span}"


def _words(model: Model, histogram: Histogram, cell: int) -> str:
    return histogram.kind.words[cell].format(*model.shape.prefix_lists, "", "", "")


def _span(histogram: Histogram) -> str:
    return {"pace": "window"}.get(histogram.kind.name, "day") if histogram.span == "change" else histogram.span
