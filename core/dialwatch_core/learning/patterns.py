"""Learning the codebook's starting prototypes from verdicts on runs.

They are learned anew from where they started, with every verdict, so a correction needs no undoing.

- A fraud that was narrowly missed draws the likeliest fraud prototype towards its run, as in LVQ, at a rate that falls
  with each. One that was found shows nothing that is lacking, and would only draw it over honest runs.
- A verdict that is still misjudged adds a prototype at its run. One `normal` verdict is enough for that, since it only
  silences runs very like its own. A fraud needs another beside it. Neither may undo a verdict of the other class.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dialwatch_core.learning.examples import Example
from dialwatch_core.patterns.prototypes import MOST_PATTERNS, Pattern, Run, match, matcher_of
from dialwatch_core.patterns.traits import MISSING, PACE, SIDES, TRAITS, VOLUME

MOST_EXAMPLES = 300
TIE = 12.0  # the weight of where a prototype started, in examples
NEW_TIE = 0.5  # and of the prototype that a new one is made from
MARGIN = 3.5  # in log odds, by which a new prototype wins its run
BUSIER = 0.01
NEAR = -4.0  # the log odds from which a run may be taken for a known fraud

Judged = tuple[Run, bool]  # and whether it was fraud


def _moved(pattern: Pattern, runs: Sequence[Run], tie: float) -> Pattern:
    traits = {}
    for t, trait in enumerate(TRAITS):
        values = [run.values[t] for run in runs if run.values[t] != MISSING]
        amounts = tie * pattern.shares(trait.name) + np.bincount(values, minlength=len(trait.words))
        traits[trait.name] = tuple(amounts.tolist())
    return replace(pattern, traits=traits)


def _misjudged(patterns: Sequence[Pattern], judged: Sequence[Judged]) -> set[int]:
    matcher = matcher_of(patterns)
    return {i for i, (run, fraud) in enumerate(judged) if (match(matcher, run).log_odds > 0) != fraud}


def _added_at(patterns: Sequence[Pattern], run: Run, fraud: bool) -> Pattern:
    """It is the prototype that misjudged the run, drawn close to it. So it wins only on runs that differ in little."""
    matcher = matcher_of(patterns)
    best = match(matcher, run)
    like, rival = (best.fraud, best.honest) if fraud else (best.honest, best.fraud)
    needed = matcher.log_joint[rival] + MARGIN
    name = "unusual calling, from verdicts" if fraud and best.log_odds < NEAR else patterns[like].name
    new = replace(_moved(patterns[rival], [run], NEW_TIE), fraud=fraud, name=name, odds=1.0)
    for t in () if fraud else (PACE, VOLUME):  # to call a caller honest says nothing of a busier one
        shares = new.shares(TRAITS[t].name)
        shares[run.values[t] + 1 :] *= BUSIER
        new = replace(new, traits=new.traits | {TRAITS[t].name: tuple(shares.tolist())})
    alone = matcher_of([new])
    match(alone, run)
    return replace(new, odds=math.exp(needed - alone.log_joint[0]))


def runs_among(examples: Iterable[Example]) -> list[Judged]:
    """Of a fraud, only one: it takes two frauds to add a prototype.

    Where it was found, that is the alert's. By its last call, the owner's calls may be most of a run again.
    """
    return [
        (run, one.fraud)
        for one in examples
        for run in (one.runs if not one.fraud else one.runs[:1] if one.alerted_for_money else one.runs[-1:])
    ]


def teach_patterns(origin: tuple[Pattern, ...], judged: Sequence[Judged]) -> tuple[Pattern, ...]:
    """`judged` is in order of age."""
    has_both = {side for side in SIDES if len({one.fraud for one in origin if one.side == side}) == 2}
    judged = [(run, fraud) for run, fraud in judged[-MOST_EXAMPLES:] if SIDES[run.side] in has_both]
    matcher = matcher_of(origin)
    won = defaultdict(list)
    for run, fraud in judged:
        if fraud and NEAR <= (best := match(matcher, run)).log_odds < 0:
            won[best.fraud].append(run)
    patterns = [_moved(pattern, won[k], TIE) if k in won else pattern for k, pattern in enumerate(origin)]

    wrong = _misjudged(patterns, judged)
    for i in sorted(wrong, reverse=True):
        if i in wrong and len(patterns) < MOST_PATTERNS:
            more = [*patterns, _added_at(patterns, *judged[i])]
            still_wrong = _misjudged(more, judged)
            if still_wrong <= wrong and len(wrong - still_wrong) > judged[i][1]:
                patterns, wrong = more, still_wrong
    return tuple(patterns)
