"""Flags that several commands share. One that is not given leaves the setting of its name as it is."""

from __future__ import annotations

import getpass
import inspect
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.cluster import Cluster
    from dialwatch.settings import Settings

CallsFile = Annotated[
    list[Path], Argument(metavar="CALLS", help="Files, directories or globs: CSV, JSON, Parquet, xlsx.")
]
Subscriber = Annotated[str, Argument(help="The number, spelled as in the calls.")]
Config = Annotated[Path | None, Option(envvar="DIALWATCH_CONFIG", help="A TOML file of settings.")]
Brokers = Annotated[str | None, Option(help="Kafka's address (default localhost:9092).")]
Window = Annotated[str | None, Option(help="From 1h to 3650d (default 14d).")]
Until = Annotated[str | None, Option(metavar="TIME", help="Stop here (default: the last call's end).")]
Channels = Annotated[str | None, Option(help="`minute` for the paper's model, or a list (default all).")]
Map = Annotated[str | None, Option(help="Your field names, as in subscriber=user,start=timestamp.")]
Format = Annotated[str | None, Option(help="The switch that wrote the records. `inspect` names it.")]
LabelMap = Annotated[str | None, Option(help="The same for labels.")]
Timezone = Annotated[str | None, Option(metavar="ZONE", help="Of times with no zone, and of the time of day.")]
Region = Annotated[str | None, Option(metavar="CODE", help="Where numbers are dialled, such as GB or US.")]
Rates = Annotated[Path | None, Option(help="A rate deck, as CSV or a workbook.")]
PolicyFile = Annotated[Path | None, Option(help="A TOML file of customers' own limits.")]
Seed = Annotated[int | None, Option(help="Fixes everything random (default 0).")]
Live = Annotated[bool, Option("--live", help="See each call from its answer on, and not only at its end.")]
Budget = Annotated[int | None, Option(help="Alerts a day at most (default: no limit).")]
ModelFile = Annotated[Path | None, Option(help="Start from this model, with its window and channels.")]
Labels = Annotated[Path, Option(help="Verdicts: subscriber, label, and optionally at and known.")]
DeadLetters = Annotated[Path | None, Option(help="Write rejected rows here, each with its reason.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON Lines.")]

# How a file of calls is read. Each has the name of its setting.
_READING_FLAGS = {
    "map": Map,
    "format": Format,
    "trunks": Annotated[str | None, Option(help="The switch's channels that face outside, as in carrierA,gw-*.")],
    "timezone": Timezone,
    "log_timezone": Annotated[str | None, Option(metavar="ZONE", help="Of the calls' times, if not --timezone.")],
    "duration_unit": Annotated[str | None, Option(metavar="UNIT", help="s, ms, cs (hundredths), ds, min, h or mm:ss.")],
    "cost_unit": Annotated[str | None, Option(metavar="UNIT", help="whole or cents (default: as the name says).")],
    "codes": Annotated[str | None, Option(help="The file's own codes, as in out=2,in=1,in=3,unanswered=-1.")],
    "region": Region,
    "bare_numbers": Annotated[str | None, Option(metavar="KIND", help="Those with no +: national or international.")],
    "dial_prefixes": Annotated[str | None, Option(help="To take off dialled numbers, as in 8,6060.")],
}


def reads_calls(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the reading flags, which it takes as `**reading_flags`."""
    signature = inspect.signature(command, eval_str=True)
    *own, _ = signature.parameters.values()
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
        for name, flag in _READING_FLAGS.items()
    ]
    command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
    return command


def settings_of(flags: dict[str, Any]) -> Settings:
    """From a command's `locals()`, taken before it has any others."""
    from dialwatch.settings import Settings, load_settings

    flags = flags.get("reading_flags", {}) | flags
    return load_settings(flags["config"], **{name: flags[name] for name in flags if name in Settings.model_fields})


def cluster_of(flags: dict[str, Any]) -> Cluster:
    from dialwatch.kafka.cluster import Cluster

    return Cluster(settings_of(flags))


def cluster_for_numbers(flags: dict[str, Any]) -> Cluster:
    """For a command that must spell numbers as the workers do. The settings that it lacks, it takes from them."""
    from dialwatch.kafka.agreement import settings_of_group

    cluster = cluster_of(flags)
    if (group := settings_of_group(cluster)) is None:
        return cluster
    own, region = cluster.settings.region, group.reading.get("region")
    if own and own != region:
        raise UserError(f"region is {own} here, and {region or 'not set'} in the group, so lines would get other names")
    names = ("region", "bare_numbers", "dial_prefixes")
    taken = {
        name: group.reading[name] for name in names if name in group.reading and not getattr(cluster.settings, name)
    }
    return cluster_of(flags | taken) if taken else cluster


def number(subscriber: str, settings: Settings) -> str:
    """The subscriber as the daemon spells it."""
    from dialwatch_core.numbers.spelling import normalise_subscriber

    if not subscriber.strip() or subscriber != subscriber.encode(errors="replace").decode():
        raise UserError("the subscriber must be text, and not empty")
    return normalise_subscriber(settings.dialect.plan, subscriber.strip())


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container that runs under a bare user id
        return "unknown"


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and Ctrl-C set."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
