"""`dialwatch serve`, `dialwatch password` and `dialwatch notify`."""

import fcntl
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, prompt

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.settings import Settings

LEAST_PASSWORD_CHARS = 10


@o.reads_calls
def serve(
    config: o.Config = None,
    brokers: o.Brokers = None,
    calls: Annotated[list[Path] | None, Option(help="Review this file's calls, with no Kafka.")] = None,
    labels: Annotated[Path | None, Option(help="With --calls: the CSV file that keeps the verdicts.")] = None,
    model: o.ModelFile = None,
    window: o.Window = None,
    label_map: o.LabelMap = None,
    rates: o.Rates = None,
    budget: o.Budget = None,
    policy: Annotated[Path | None, Option(help="With --calls: a TOML file of customers' own limits.")] = None,
    **reading_flags: str | None,
) -> None:
    """Serve the review page, the switch's routes and notifications. Several can run."""
    settings = o.settings_of(locals())
    from dialwatch.logs import log_as_json

    if bool(calls) != bool(labels):
        raise UserError("--calls and --labels go together. The labels file is made if it does not exist")
    if calls and labels:
        log_as_json(logging.WARNING)
        return _serve_a_file(settings, calls, labels)
    if policy:
        raise UserError("--policy goes with --calls. A server follows the live one: `dialwatch policy FILE` sets that")
    stop = o.stop_on_signals()
    from dialwatch.serve import service

    log_as_json()
    service.serve(settings, stop)


def _serve_a_file(settings: "Settings", calls: list[Path], labels: Path) -> None:
    from dialwatch.cases.casework import Casework
    from dialwatch.cases.queue import counts_of
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline.labels_file import LabelsFile
    from dialwatch.offline.review import Review
    from dialwatch.records.times import now_ms
    from dialwatch.serve import listening, over_a_file
    from dialwatch.warmup import compile_side_by_side

    refuse_overwriting([calls, settings.rates, settings.policy], [labels])
    verdicts = LabelsFile(labels, settings.dialect)
    with _locked(labels), listening.bound(settings.serve.address) as listener:
        screen.say("Reading and scoring the calls. A first run also compiles its kernels.", screen.err)
        with reading(settings, calls, labels if verdicts.has_rows else None, None) as given:
            compile_side_by_side()
            review = Review(settings, given.model, given.batches, given.until, verdicts)
        counts = counts_of(review.table.all(), now_ms())
        screen.say(f"{review.calls:,} calls. Cases: {screen.tally(counts)}. Verdicts go to {labels}.")
        if not verdicts.is_in_our_layout:
            screen.say(f"The first verdict rewrites {labels} in dialwatch's own layout, and keeps a copy beside it.")
        stop = o.stop_on_signals()
        with over_a_file.running(settings, Casework(review.table, review), o.login_name(), listener, stop) as link:
            screen.say("The link below signs you in, so keep it to yourself. Ctrl-C stops the page.")
            screen.say(link)
            stop.wait()


@contextmanager
def _locked(labels: Path) -> Iterator[None]:
    """Two pages would write over each other's notes. The files are replaced when they change, so the lock is apart."""
    labels = labels.resolve()
    with labels.with_name(f".{labels.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"{labels.name} is open on another review page: use that page, or stop it first") from None
        yield


def password() -> None:
    """Print the hash of a password, for a user of the review page."""
    import argon2

    typed = prompt("Password", hide_input=True, confirmation_prompt=True, err=True) if sys.stdin.isatty() else None
    typed = sys.stdin.readline(1000).rstrip("\r\n") if typed is None else typed
    if len(typed) < LEAST_PASSWORD_CHARS:
        raise UserError(f"a password needs at least {LEAST_PASSWORD_CHARS} characters")
    print(argon2.PasswordHasher().hash(typed))


def notify(
    receiver: Annotated[str | None, Argument(help="One receiver's name (default: all but customers').")] = None,
    config: o.Config = None,
) -> None:
    """Send a test notification to the receivers in the settings."""
    settings = o.settings_of(locals())
    from dialwatch.notify import notices
    from dialwatch.notify.receivers import NotDelivered, senders_for

    if not settings.notify:
        raise UserError("the settings have no receiver: add a table such as [notify.oncall], with a url")
    if receiver is not None and receiver not in settings.notify:
        raise UserError(f"there is no receiver {receiver!r}: choose from {', '.join(settings.notify)}")
    names = [receiver] if receiver else [name for name, one in settings.notify.items() if not one.customer]
    if not names:
        raise UserError(f"every receiver is a customer's, so name the one to test: {', '.join(settings.notify)}")
    senders = {single: send for name in names for single, send in senders_for(name, settings.notify[name]).items()}
    failed = False
    for name, send in senders.items():
        try:
            send(notices.of_test())
            screen.say(f"{name}: sent")
        except NotDelivered as error:
            screen.say(f"{name}: not sent, because {error}")
            failed = True
    raise Exit(failed)
