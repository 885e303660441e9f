"""Commands that run the daemon or check its surroundings."""

from itertools import chain
from typing import Annotated

from typer import Exit, Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError


def run(
    config: o.Config = None,
    brokers: o.Brokers = None,
    window: o.Window = None,
    channels: o.Channels = None,
    map: o.Map = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    model: o.ModelFile = None,
    policy: o.PolicyFile = None,
    seed: o.Seed = None,
    processes: Annotated[
        int | None, Option(help="Worker processes. By default one for each core, up to the number of partitions.")
    ] = None,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Where state is lost or does not fit, go on from the calls.")
    ] = False,
) -> None:
    """Run a worker on each core. Start more elsewhere with the same settings, and all share the partitions."""
    settings = o.settings_of(locals())
    stop = o.stop_on_signals()
    from dialwatch.daemon.processes.supervisor import supervise
    from dialwatch.daemon.service import serve
    from dialwatch.daemon.worker import share_heaps
    from dialwatch.kafka.cluster import Cluster
    from dialwatch.logs import log_as_json

    share_heaps()  # before any client starts its threads
    cluster = Cluster(settings)
    counts = cluster.partition_counts()  # before librdkafka's notes are shown, so that a failure is one line
    processes = settings.processes_for(counts.get(cluster.keyed_calls, settings.partitions))
    del cluster  # with its connections
    log_as_json()
    if processes == 1:
        serve(settings, stop, rebuild)
    else:
        supervise(settings, processes, stop, rebuild)


def demo(
    seed: o.Seed = None,
    serve: Annotated[bool, Option("--serve", help="Stay up, with the review page, until Ctrl-C.")] = False,
) -> None:
    """Watch the real daemon learn from simulated traffic, on an embedded cluster. It ends by itself."""
    if serve:
        from dialwatch.cli.demo_page import serve_demo

        return serve_demo(seed or 0, o.stop_on_signals())
    from dialwatch.cli.demo import run_demo

    run_demo(seed or 0)


def settings(
    apply: Annotated[bool, Option("--apply", help="Make these the group's. Workers with others then stop.")] = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Show the settings in which a group's processes must agree, or change them while it runs."""
    cluster = o.cluster_of(locals())
    from dialwatch.kafka.rates import RatesTopic
    from dialwatch.settings.shared import Shared, differences

    cluster.require(read=[cluster.rates], write=[cluster.rates] * apply)
    topic = RatesTopic(cluster)
    own = Shared.of(cluster.settings)
    group = topic.settings()
    if apply and group and (found := differences(own.reading, group.reading)):
        raise UserError(f"{found}. That changes how records are read: stop every worker, and start them with --rebuild")
    if apply:
        topic.publish_settings(group := own)
    if group is None:
        return screen.say(f"No worker of group {cluster.settings.group} has published its settings.")
    screen.say(
        f"The settings of group {cluster.settings.group} are at their defaults" + ", but for:" * bool(group.texts)
    )
    for name, text in sorted(group.texts.items()):
        screen.say(f"  {name} = {text}")


def check(
    brokers: o.Brokers = None,
    config: o.Config = None,
    stopped: Annotated[bool, Option("--stopped", help="The workers are meant to be stopped.")] = False,
) -> None:
    """Test the settings, the topics, the workers and a sample of records. Exits 1 if something must change."""
    cluster = o.cluster_of(locals())
    from dialwatch.kafka.check import findings, worker_findings

    failed = False
    for level, text in chain(findings(cluster), () if stopped else worker_findings(cluster)):
        screen.say(f"{level:<8}{text}", style={"ok": "green", "note": "yellow", "change": "red"}[level])
        failed |= level == "change"
    raise Exit(int(failed))
