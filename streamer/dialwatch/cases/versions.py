"""Which verdicts made a version of the model. A version names no subscriber, so they are found by their times."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from dialwatch.cases.case import Case
from dialwatch.cases.decisions import VERDICTS
from dialwatch.kafka.models import Published
from dialwatch.storage.cases import Action
from dialwatch_core.learning.learner import Lesson

MOST_NAMED = 3  # of one version


class Verdict(NamedTuple):
    lesson: Lesson
    case: Case | None = None  # unless the verdict is on none, or it has been erased
    action: Action | None = None

    @property
    def word(self) -> str:
        return {True: "fraud", False: "normal", None: "a withdrawal"}[self.lesson.fraud]


def verdicts_behind(versions: Iterable[Published], cases: Iterable[Case]) -> dict[int, list[Verdict]]:
    """By version, the latest first. A verdict that taught several lines is there once."""
    by_time: dict[int, list[tuple[Case, Action]]] = {}
    for case in cases:
        for action in case.actions:
            if action.verb in (*VERDICTS, "undo", "withdraw"):
                by_time.setdefault(action.at_ms, []).append((case, action))

    def verdict_of(lesson: Lesson) -> Verdict:
        given = by_time.get(lesson.known_ms, [])
        if len(given) > 1:  # a program may send many in one millisecond
            given = [(case, one) for case, one in given if any(on.at_ms == lesson.moment_ms for on in one.judged)]
        return Verdict(lesson, *given[0]) if len(given) == 1 else Verdict(lesson)

    behind = {}
    for published in versions:
        verdicts = map(verdict_of, reversed(published.lessons))
        behind[published.model.version] = list({one.action.id if one.action else one: one for one in verdicts}.values())
    return behind
