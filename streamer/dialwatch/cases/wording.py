"""The words for actions, causes and receipts, which the page and the commands share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from dialwatch.cases.case import Case
from dialwatch.cases.health import lasting
from dialwatch.storage.blocks import Target
from dialwatch.storage.cases import Action, Subject

if TYPE_CHECKING:
    from dialwatch.storage.schema import Receipt
from dialwatch_core.attacks.totals import counted, sentence

CAUSES = {
    "intruder": "Intruder",
    "ceiling": "Over a ceiling",
    "policy": "Outside its profile",
    "account": "Attack on an account",
    "trunk": "Inside a trunk",
    "codebook": "Like a known fraud",
    "novelty": "Unusual",
    "audit": "Audit",
    "held": "Held back",
    "ring": "Ring",
    "wangiri": "Wangiri",
    "destination": "Jump in spend",
    "verdict": "Used in a fraud",
}
DECISIONS = {"fraud": "fraud", "normal": "normal", "allow": "allowed", "close": "no verdict"}
SET_ASIDE = "The verdicts that it had not learned stay out of the model, until they are given again."

_DEEDS = {
    "fraud": "marked it as fraud",
    "normal": "marked it as normal",
    "close": "closed it with no verdict",
    "disallow": "took it off the allow-list",
    "unblock": "lifted its blocks",
    "take": "took it",
    "release": "put it back",
    "withdraw": "withdrew the verdict on a line",
    "note": "wrote a note",
}
_INFINITIVES = {"closed": "close", "snoozed": "snooze", "took": "take", "undid": "undo", "wrote": "write"}


def percent(chance: float) -> str:
    """A model is never certain, so a chance is not rounded to 0% or 100%."""
    if chance < 0.01:
        return "under 1%"
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


def summary_of(case: Case, now_ms: int, zone: ZoneInfo) -> str:
    """What happened: from its totals, or for want of them as its worst alert said."""
    exact = sentence([part.totals for part in case.parts], now_ms, zone)
    return exact or (case.current.worst.summary if case.current else "")


def cause_of(case: Case) -> str:
    """What kind of case it is. It is empty if there has been no alert."""
    if case.pattern:
        return case.pattern[0].upper() + case.pattern[1:]
    return CAUSES.get(worst.opening.cause, worst.opening.cause) if (worst := case.worst) else ""


def stake_of(case: Case) -> str:
    """For a headline. A fraud that costs nothing is told by its kind and its calls."""
    if case.pattern:
        return f"{case.pattern}, {counted(case.so_far.calls, 'call')}"
    return f"an estimated {case.at_risk:,.2f} at risk"


def subject_of(case: Case) -> str:
    return case.name if case.kind == "line" else f"{case.kind} {case.name}"


def named(subjects: Sequence[Subject]) -> str:
    """Such as "account A7 and 12 lines"."""
    phrases = []
    for kind in ("range", "account", "line"):
        names = [name for its_kind, name in subjects if its_kind == kind]
        phrases += [f"{kind} {name}" for name in names] if len(names) <= 2 else [counted(len(names), kind)]
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]])) or "nothing"


def blocked_calls(subjects: Sequence[Subject], everything: bool) -> str:
    """Such as "all calls to range +25261 and high-cost calls from 3 lines"."""
    to = [subject for subject in subjects if subject[0] == "range"]
    of = [subject for subject in subjects if subject[0] != "range"]
    calls = [f"all calls to {named(to)}"] * bool(to)
    calls += [f"{'all' if everything else 'high-cost'} calls from {named(of)}"] * bool(of)
    return " and ".join(calls) or "nothing"


def narrowing(target: Target) -> str:
    """Such as "with caller id +447700900123 to +84". It is empty for the whole of a line."""
    parts = (
        target.caller_id and f"with caller id {target.caller_id}",
        target.destination and f"to {target.destination}",
        target.callers and f"coming in from {target.callers}",
    )
    return " ".join(filter(None, parts))


def which_calls(target: Target) -> str:
    """What follows "calls", such as "to range +25261" or "from line trunk-1 to +84"."""
    if target.callers:
        return incoming([target])
    whose = f"{'to' if target.kind == 'range' else 'from'} {target.kind} {target.name}"
    return f"{whose} {narrowing(target)}".removesuffix(" ")


def incoming(targets: Sequence[Target]) -> str:
    """What follows "calls", such as "from +25261 to any line" or "from 14 numbers or ranges to line 201"."""
    prefixes = list(dict.fromkeys(target.callers for target in targets))
    callers = " and ".join(prefixes) if len(prefixes) <= 2 else f"{len(prefixes):,} numbers or ranges"
    called = list(dict.fromkeys(target.subject for target in targets if target.kind != "range"))
    return f"from {callers} to {named(called) if called else 'any line'}"


def deed(action: Action, case: Case) -> str:
    """What follows the author's name."""
    done = _as_done(action, case)
    verb, _, rest = done.partition(" ")
    if action.is_void or (action.verb == "rollback" and action.status != "done"):
        return f"{'tried' if action.is_void else 'asked'} to {_INFINITIVES.get(verb, verb.removesuffix('ed'))} {rest}"
    return done


def news(case: Case, step: int) -> str:
    """What has been done since that step: the decision that stands, if it is new, and the last action."""
    unseen = case.steps[min(step - case.step, -1) :]
    told = [one for one in unseen if one is unseen[-1] or (case.decision and one.id == case.decision.id)]
    if len({one.author for one in told}) == 1:
        return f"{told[0].author} {' and then '.join(deed(one, case) for one in told)}"
    return ", and ".join(f"{one.author} {deed(one, case)}" for one in told) or "the case was erased"


def allowance_sentence(subjects: Sequence[Subject], everything: bool) -> str:
    """What an entry on the allow-list silences. An account's does not reach its lines."""
    kinds = {kind for kind, _ in subjects}
    beyond = "High-cost calls beyond its habits still alert."
    if "account" not in kinds:
        return "Even a raid will raise no alert." if everything else beyond
    if not everything:
        return f"{beyond} So does any line of the account that is not allowed itself."
    silenced = "The account and those lines raise" if "line" in kinds else "The account itself raises"
    return f"{silenced} no alert. A raid on any {'other ' * ('line' in kinds)}line of it still does."


def _is_on_another_moment(action: Action, case: Case) -> bool:
    if action.covers or action.attacks or not action.judged or not case.decision:
        return False
    return action.judged[0].at_ms not in {None, *(one.at_ms for one in case.decision.judged)}


def _as_done(action: Action, case: Case) -> str:
    length = lasting(action.until_ms - action.at_ms)
    is_on_a_part = action.subjects != ((case.kind, case.name),)
    if action.verb == "block" and (rings := [target for target in action.scopes if target.callers]):
        outgoing: list[Subject] = [target.subject for target in action.scopes if not target.callers]
        also = f"{blocked_calls(outgoing, action.everything)}, and " * bool(outgoing)
        return f"blocked {also}all calls {incoming(rings)} for {length}"
    if action.is_narrow:
        calls = " and ".join(f"calls {which_calls(target)}" for target in action.scopes)
        if action.verb == "unblock":
            return f"lifted the block of {calls}"
        return f"blocked {'all' if action.everything else 'high-cost'} {calls} for {length}"
    if action.verb == "block":
        calls = f"{'all' if action.everything or action.kind == 'range' else 'high-cost'} calls"
        return f"blocked {blocked_calls(action.subjects, action.everything) if is_on_a_part else calls} for {length}"
    if action.verb == "allow":
        what = f"{'everything' if action.everything else 'the habits'} of {named(action.subjects)}"
        return f"allowed {what if is_on_a_part else 'everything' if action.everything else 'its habits'} for {length}"
    if _is_on_another_moment(action, case):
        return f"marked another moment as {action.verb}"
    if action.verb in ("fraud", "normal") and len(case.lines) > 1 and action.attacks:
        attacks, left_out = set(action.attacks), set(action.left_out)
        lines = {part.line: None for part in case.parts if part.totals.id in attacks}
        others = len({part.line for part in case.parts if part.totals.id in left_out})
        if len(lines) < len(case.lines):
            which = named([("line", line) for line in lines])
            return f"marked {which} as {action.verb}" + f", and left {others:,} out" * bool(others)
    if action.verb in ("unblock", "disallow") and is_on_a_part and len(action.subjects) == 1:
        which = named(action.subjects)
        return f"lifted the blocks of {which}" if action.verb == "unblock" else f"took {which} off the allow-list"
    if len(action.lifts) == 1:
        return "lifted a block"
    if action.verb == "snooze":
        return f"snoozed it for {length}"
    if action.verb == "rollback":
        return f"rolled the model back to version {action.text}"
    if action.verb == "undo":
        undone = [other for other in case.actions if other.id == action.undoes]
        return f"undid this: {undone[0].author} {deed(undone[0], case)}" if undone else "undid an action"
    return _DEEDS[action.verb]


def receipt_sentence(receipt: Receipt) -> tuple[bool, str]:
    """Whether the verdict has taken effect, and a sentence that says how or why not."""
    outcome = receipt.outcome
    if outcome == "unmatched":
        return False, "The model learned nothing, because no call of this line is held."
    if outcome == "no_such_moment":
        return False, (
            "The model learned nothing. The line is known, but has no such alert among those of the last 90 days, "
            "and no calls that are still held at that time."
        )
    if outcome == "overruled":
        return False, "The model learned nothing, because a later verdict on the same moment stands."
    if outcome == "set_aside":
        return False, "The model has been rolled back to before this verdict. Give it again to have it learned."
    if receipt.frozen:
        return True, "The model is frozen. It has stored this, and learns it when it is resumed."
    return True, {
        "learned": f"The model learned it, as version {receipt.version}.",
        "corrected": f"The model learned it in place of the earlier verdict, as version {receipt.version}.",
        "repeated": "The model has learned it already.",
        "withdrawn": "The verdict is withdrawn, and the model is without it from the next refresh on.",
    }[outcome]
