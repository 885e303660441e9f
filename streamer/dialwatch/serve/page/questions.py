"""The actions that reach beyond the case or its analyst. The page shows what one would do, and asks first."""

from dialwatch.cases.case import Case
from dialwatch.cases.health import lasting
from dialwatch.cases.wording import blocked_calls, deed
from dialwatch.errors import UserError
from dialwatch.serve.page.access import Refused
from dialwatch.serve.page.site import Site
from dialwatch.storage.cases import Action
from dialwatch_core.attacks.totals import counted
from dialwatch_core.directory import Found, Search
from dialwatch_core.numbers.prefixes import destination_of

MOST_KNOWN = 20_000  # of a case's lines, so that their names fit a message


class NeedsConfirming(Refused):
    """Nothing has been changed yet."""

    def __init__(self, verb: str, sentence: str, answer: str, affected: Found | None = None) -> None:
        super().__init__(200, sentence)
        self.verb = verb
        self.answer = answer  # on the button that goes ahead
        self.affected = affected


def ask_first(site: Site, case: Case, action: Action) -> None:
    undone = case.undoable if action.verb == "undo" else None
    if undone and undone.author != action.author:
        what = f"{undone.author} {deed(undone, case)} at {site.clock.minute(undone.at_ms)}"
        raise NeedsConfirming(
            "undo", f"That was not your action: {what}. Undo it all the same?", f"Undo what {undone.author} did"
        )
    prefixes = [one.name for one in action.blocked if one.kind == "range" and not one.callers]
    if action.verb == "block" and prefixes:
        _ask_of_ranges(site, case, action, prefixes)


def _ask_of_ranges(site: Site, case: Case, action: Action, prefixes: list[str]) -> None:
    """Only a narrow range that nobody else has called is blocked at once."""
    calls = blocked_calls([("range", prefix) for prefix in prefixes], True)
    would = f"That would refuse {calls}, from every customer, for {lasting(action.until_ms - action.at_ms)}."
    try:
        others = site.detector.lines(Search(prefixes=prefixes, known=list(case.lines[:MOST_KNOWN])))
    except UserError as error:
        raise NeedsConfirming(
            "block", f"{would} Who else calls there is not known, since {error}.", "Block for everyone"
        ) from None
    if others.count or others.unscanned or any(prefix == destination_of(prefix) for prefix in prefixes):
        who = f"{counted(others.count, 'line')} outside this case made {counted(others.calls, 'call')} there"
        rest = f" The calls of {counted(others.unscanned, 'other line')} were not searched." * bool(others.unscanned)
        raise NeedsConfirming(
            "block", f"{would} Among the calls that are held, {who}.{rest}", "Block for everyone", others
        )
