"""`dialwatch label` and `dialwatch allow`."""

import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.cluster import Cluster

_SPELLING = "check the spelling, leading zeros and + included"


class VerdictChoice(StrEnum):
    fraud = "fraud"
    normal = "normal"


def label(
    subscriber: o.Subscriber,
    verdict: Annotated[VerdictChoice, Argument(case_sensitive=False)],
    alert: Annotated[str | None, Option(help="The id of the alert judged.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="The moment judged (default: now).")] = None,
    is_range: Annotated[bool, Option("--range", help="Judge a prefix of numbers, in place of a subscriber.")] = False,
    is_case: Annotated[bool, Option("--case", help="Judge a whole case, by its id, in place of a subscriber.")] = False,
    leave_out: Annotated[list[str] | None, Option(metavar="LINE", help="A line of that case to leave open.")] = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Give a verdict, and hear what the model made of it. To correct one, give the other with its --alert or --at."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.cases.commands import send_label
    from dialwatch.cases.wording import receipt_sentence
    from dialwatch.records.times import parse_time
    from dialwatch_core.learning.labels import Label

    if is_case and (alert or at or is_range):
        raise UserError("a verdict on a case takes none of --alert, --at and --range")
    if leave_out and not is_case:
        raise UserError("--leave-out goes with --case")
    if is_case:
        return _judge_case(cluster, subscriber, verdict, leave_out or [])
    if is_range and (alert or at):
        raise UserError("a verdict on a range takes neither --alert nor --at")
    if is_range:
        return _judge_range(cluster, subscriber, verdict)
    moment = None if at is None else parse_time(at, cluster.settings.timezone)
    given = Label(o.number(subscriber, cluster.settings), verdict == VerdictChoice.fraud, alert, moment)
    receipt = send_label(cluster, given, o.login_name())
    sent = f"Sent: {subscriber} is {verdict}, as of {f'alert {alert}' if alert else at or 'now'}."
    if isinstance(receipt, str):
        screen.say(sent)
        return screen.say(f"It is not confirmed, since {receipt}. A typo would go unnoticed.", screen.err)
    if receipt.outcome == "unmatched":
        raise UserError(f"nothing was learned, since no calls of {subscriber} are held: {_SPELLING}")
    if receipt.outcome == "no_such_moment" and alert:
        raise UserError(
            f"nothing was learned, since {subscriber} has no alert {alert}: `dialwatch cases` shows its ids"
        )
    if receipt.outcome == "no_such_moment":
        raise UserError(f"nothing was learned, since {subscriber} has no calls held in the window up to {at or 'now'}")
    screen.say(f"{sent} {receipt_sentence(receipt)[1]}")


def _judge_case(cluster: "Cluster", name: str, verdict: VerdictChoice, typed: list[str]) -> None:
    from dialwatch.cases.commands import judge_case
    from dialwatch.cases.wording import deed, subject_of
    from dialwatch_core.attacks.totals import counted

    left_out = {o.number(line, cluster.settings) for line in typed}
    case, action = judge_case(cluster, name, verdict.value, o.login_name(), left_out)
    said = f"Case of {subject_of(case)}: you {deed(action, case)}. {action.result}".strip()
    if action.is_void:
        raise UserError(said)
    screen.say(said)
    if action.status in ("pending", "waiting"):
        screen.say("It is not confirmed. A `serve` with the review page finishes it, or give it again.", screen.err)
    if case.waits_as == "open":
        screen.say(f"It stays open, with {counted(len(case.waiting_lines), 'line')} undecided.")


def _judge_range(cluster: "Cluster", text: str, verdict: VerdictChoice) -> None:
    from dialwatch.blocks.terms import prefix_of
    from dialwatch.cases.commands import judge_range

    prefix = prefix_of(text, cluster.settings.region)
    judge_range(cluster, prefix, verdict == VerdictChoice.fraud, o.login_name())
    screen.say(f"{prefix} is {'suspect' if verdict == VerdictChoice.fraud else 'normal'} for 30 days.")


def allow(
    subscriber: Annotated[str | None, Argument(help="Without one, show the list.")] = None,
    length: Annotated[str, Option("--for", help="How long the entry lasts.")] = "30d",
    habits: Annotated[bool, Option("--habits", help="Still alert on a raid. This is the default.")] = False,
    everything: Annotated[bool, Option("--everything", help="Raise no alert at all, even on a raid.")] = False,
    remove: Annotated[bool, Option("--remove", help="Take the subscriber off the list.")] = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Raise no alerts on a subscriber's habits for a while. It is still scored."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.cases import commands
    from dialwatch.cases.wording import allowance_sentence
    from dialwatch.records.times import format_time
    from dialwatch.settings import spans

    if habits and everything:
        raise UserError("choose --habits or --everything")
    if subscriber is None:
        if remove:
            raise UserError("--remove needs a subscriber")
        entries = [(name, format_time(until_ms), what) for name, until_ms, what in _entries(cluster)]
        return screen.table("Allow-list", ("subscriber", "until", "allows"), entries)
    if spans.seconds(length) > 3650 * 86400:
        raise UserError("--for may be 3650d at most")
    name = o.number(subscriber, cluster.settings)
    if remove and name not in {entry[0] for entry in _entries(cluster)}:
        return screen.say(f"{subscriber} was not on the allow-list: {_SPELLING}.")
    until = 0 if remove else int(time.time() + spans.seconds(length)) * 1000
    kind = commands.allow(cluster, name, until, everything, o.login_name())
    if remove:
        return screen.say(f"{subscriber} is off the allow-list.")
    if kind is None:  # the entry stays, since a line may be allowed before its first call
        screen.say(f"No calls of a line or account {subscriber} are held: {_SPELLING}. If it is wrong, use --remove.")
    still = allowance_sentence([(kind or "line", name)], everything)
    screen.say(f"{subscriber} is allowed until {format_time(until)}. {still}")


def _entries(cluster: "Cluster") -> list[tuple[str, int, str]]:
    from dialwatch.kafka.requests import ask

    entries = {
        (name, until_ms, what)
        for action, what in (("allowed", "everything"), ("allowed_habits", "its habits"))
        for part in ask(cluster, action).values()
        for name, until_ms in part.items()
    }
    return sorted(entries)
