"""Commands that run the daemon, feed it or check its surroundings."""

import signal
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen


def run(
    config: o.Config = None,
    brokers: o.Brokers = None,
    window: o.Window = None,
    channels: o.Channels = None,
    map: o.Map = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    model: o.ModelFile = None,
    seed: o.Seed = None,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Where state is lost or does not fit, go on from the calls.")
    ] = False,
) -> None:
    """Run a worker. Start more with the same settings, and they share the partitions."""
    settings = o.settings_of(locals())
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    from dialwatch.cluster import Cluster
    from dialwatch.daemon.service import log_as_json, serve

    Cluster(settings).partition_counts()  # before librdkafka's notes are shown, so that a failure is one line
    log_as_json()
    serve(settings, stop, rebuild)


def demo(seed: o.Seed = None) -> None:
    """Watch the real daemon learn from simulated traffic, on an embedded cluster. It ends by itself."""
    from dialwatch.demo import run_demo

    run_demo(seed or 0)


def produce(
    file: Annotated[Path, Argument(help="Calls or labels.")],
    map: Annotated[str | None, Option(help="The file's field names, as in subscriber=user.")] = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    dead_letters: Annotated[Path | None, Option(help="Write rejected rows here.")] = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Send a file to its topic: calls in order of their end, labels in the order they became known."""
    cluster = o.cluster_of({"config": config, "brokers": brokers, "timezone": timezone})
    from contextlib import nullcontext
    from dataclasses import replace

    from dialwatch.cli.inputs import Rejects, refuse_overwriting
    from dialwatch.outputs import replacing
    from dialwatch.records import files
    from dialwatch.records.dialect import LABEL_FIELDS, parse_map
    from dialwatch.sending import Sender

    refuse_overwriting([file, config], [dead_letters])
    names = parse_map(map or "")
    of_labels = {ours: theirs for ours, theirs in names.items() if ours in LABEL_FIELDS}
    of_calls = {ours: theirs for ours, theirs in names.items() if ours == "subscriber" or ours not in LABEL_FIELDS}
    dialect = replace(cluster.settings.dialect, fields=of_calls, label_fields=of_labels, format=format)
    kind, sender, sent = files.file_kind(file, dialect), Sender(cluster), 0
    with replacing(dead_letters) if dead_letters else nullcontext() as letters, screen.progress() as progress:
        rejects = Rejects(file, letters)
        if kind == "labels":
            labels = sorted(files.read_labels(file, dialect, rejects), key=lambda v: v.known or v.at or 2**62)
            for label in progress.track(labels, description="Sending"):
                sender.label(label.dated())
                sent += 1
        else:
            for key, value in progress.track(files.read_messages(file, dialect, rejects), description="Sending"):
                sender.call(key, value)
                sent += 1
        sender.flush()
    rejects.report()
    screen.say(f"Sent {sent:,} {kind} to topic {getattr(cluster.topics, kind)}.")


def check(brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Test the settings, the connection, the topics and a sample of records. Exits 1 if something must change."""
    cluster = o.cluster_of(locals())
    from dialwatch.checks import findings

    failed = False
    for level, text in findings(cluster):
        screen.say(f"{level:<8}{text}", style={"ok": "green", "note": "yellow", "change": "red"}[level])
        failed |= level == "change"
    raise Exit(int(failed))
