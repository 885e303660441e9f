"""`dialwatch produce`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.cluster import Cluster
    from dialwatch.kafka.sender import Sender
    from dialwatch.records.dialect import Dialect
    from dialwatch.records.files import Report

CHECKED_CALLS = 2000


@o.reads_calls
def produce(
    file: Annotated[list[Path], Argument(help="Calls or labels: files, directories or globs.")],
    dead_letters: Annotated[Path | None, Option(help="Write rejected rows here.")] = None,
    follow: Annotated[bool, Option("--follow", help="Keep sending the calls that a file or directory gains.")] = False,
    checkpoint: Annotated[Path | None, Option(help="Where --follow keeps its place across restarts.")] = None,
    force: Annotated[bool, Option("--force", help="Send calls even if they seem to be misread.")] = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
    **reading_flags: str | None,
) -> None:
    """Send a file to its topic: calls in order of their end, labels in the order they became known."""
    # The settings `map`, `format` and `cost_unit` describe the topic. These three flags describe the file.
    cluster = o.cluster_for_numbers(locals() | {"map": None, "format": None, "cost_unit": None})
    from contextlib import nullcontext
    from dataclasses import replace

    from dialwatch.cli.inputs import Rejects, refuse_overwriting, say_what_was_found
    from dialwatch.kafka.sender import Sender
    from dialwatch.records import files
    from dialwatch.records.dialect import LABEL_FIELDS, parse_map
    from dialwatch.records.outputs import replacing
    from dialwatch_core.calls import NEVER_MS

    names = parse_map(reading_flags["map"] or "")
    of_labels = {ours: theirs for ours, theirs in names.items() if ours in LABEL_FIELDS}
    of_calls = {ours: theirs for ours, theirs in names.items() if ours == "subscriber" or ours not in LABEL_FIELDS}
    dialect = replace(cluster.settings.dialect, fields=of_calls, label_fields=of_labels, format=reading_flags["format"])
    dialect = replace(dialect, cost_unit=reading_flags["cost_unit"] or dialect.cost_unit)
    if follow:
        return _follow(file, dialect, cluster, config, checkpoint, dead_letters, force)
    refuse_overwriting([file, config], [dead_letters])
    kind = files.file_kind(file, dialect)
    sender = Sender(cluster)
    topic = sender.calls_topic if kind == "calls" else cluster.topics.labels
    report = files.Report()
    with (
        _saying_how_far(sender, "Run the same command again: what is sent twice counts once."),
        replacing(dead_letters) if dead_letters else nullcontext() as letters,
        screen.progress() as progress,
    ):
        rejects = Rejects(files.name_of(file), dialect, letters)
        if kind == "labels":
            labels = sorted(files.read_labels(file, dialect, rejects), key=lambda v: v.known or v.at or NEVER_MS)
            for label in progress.track(labels, description="Sending"):
                sender.label(label.dated())
        else:
            messages = files.read_messages(file, dialect, rejects, report)
            first = list(islice(messages, CHECKED_CALLS))  # by when every file has been read
            if not force:
                _refuse_if_misread(rejects.name, first, report, dialect, cluster)
            for key, value in progress.track(chain(first, messages), description="Sending"):
                sender.call(key, value)
        sender.flush()
    rejects.report()
    say_what_was_found(rejects.name, report, dialect)
    screen.say(f"Sent {sender.sent:,} {kind} to topic {topic}.")


def _refuse_if_misread(
    name: str, first: list[tuple[bytes, bytes]], report: "Report", dialect: "Dialect", cluster: "Cluster"
) -> None:
    import numpy as np

    from dialwatch.cli.inputs import refuse_to_send_misread
    from dialwatch.kafka.rates import live_tariff
    from dialwatch.records.messages import CallDecoder
    from dialwatch.settings.costs import CostCheck

    refuse_to_send_misread(name, report, dialect)
    if rated := [value for _, value in first if b'"cost":' in value]:
        calls = CallDecoder(dialect.as_plain()).decode(rated, np.zeros(len(rated), np.int64)).calls
        CostCheck(cluster.settings.model_copy(update={"cost_unit": dialect.cost_unit})).see(calls, live_tariff(cluster))


@contextmanager
def _saying_how_far(sender: "Sender", advice: str) -> Iterator[None]:
    """If the block is cut short by Ctrl-C, SIGTERM or an error."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except BaseException as error:
        if sender.sent:
            screen.say(f"Stopped after sending up to {sender.sent:,} records. {advice}", screen.err)
        elif isinstance(error, KeyboardInterrupt):
            screen.say("Stopped before anything was sent.", screen.err)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _follow(
    paths: list[Path],
    dialect: "Dialect",
    cluster: "Cluster",
    config: Path | None,
    checkpoint: Path | None,
    dead_letters: Path | None,
    force: bool,
) -> None:
    from contextlib import nullcontext

    from dialwatch.cli.following import FileFollower, default_checkpoint
    from dialwatch.cli.inputs import refuse_overwriting
    from dialwatch.kafka.sender import Sender

    if len(paths) > 1:
        raise UserError("--follow takes one file or one directory")
    path = paths[0]
    refuse_overwriting([path, config], [dead_letters, checkpoint])
    for output in filter(None, (dead_letters, checkpoint)):
        if path.resolve() in output.resolve().parents and not output.name.startswith("."):
            raise UserError(f"{output} is in the directory that is followed, and would be read as calls")
    sender = Sender(cluster, delivery_ms=0)
    checkpoint = checkpoint or default_checkpoint(path, sender)
    with dead_letters.open("ab") if dead_letters else nullcontext() as letters:
        follower = FileFollower(path, dialect, sender, checkpoint, letters, force)
        screen.say(f"Following {path}, with its checkpoint in {checkpoint}.")
        with _saying_how_far(sender, "The same command goes on from the checkpoint."):
            follower.run()
