"""`dialwatch rates`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError


def rates(
    file: Annotated[Path | None, Argument(help="A rate deck, as CSV or a workbook.")] = None,
    remove: Annotated[bool, Option("--remove", help="Go back to relative prices.")] = False,
    force: Annotated[bool, Option("--force", help="Publish it, however much it differs from the live one.")] = False,
    region: o.Region = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Make a rate deck live on every worker. With no file, show the live one."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.kafka.rates import RatesTopic
    from dialwatch.records.decks import check_successor, read_deck
    from dialwatch.records.times import format_time
    from dialwatch.storage.envelope import Damaged

    if file and remove:
        raise UserError("give a file or --remove, not both")
    tariff = read_deck(file, cluster.settings.region, cluster.settings.timezone) if file else None
    cluster.require(read=[cluster.rates], write=[cluster.rates] if file or remove else [])
    topic = RatesTopic(cluster)
    with suppress(Damaged):
        if tariff and not force and (replaced := topic.live()):
            check_successor(tariff, topic.tariff(replaced), str(file))
    live = topic.publish(tariff, file.name) if tariff and file else topic.live()
    if live and remove:
        topic.remove()
    if live is None or remove:
        screen.say(f"Group {cluster.settings.group} has no published rate deck.")
    else:
        since = format_time(live.at_ms // 1000 * 1000)
        screen.say(f"{live.file_name} is live since {since}: {live.prefixes:,} prefixes, checksum {live.checksum}.")
