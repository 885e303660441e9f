"""The commands that change the model or erase a subscriber. They reach every worker through Kafka, with no restart."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.cluster import Cluster

model = Typer(help="List, export, import, roll back, freeze, resume or refresh the live model.", no_args_is_help=True)


def _order(cluster: "Cluster", action: str, **details: Any) -> int:
    """Returns the learner's version afterwards."""
    from dialwatch.kafka.requests import ask
    from dialwatch.storage.schema import LEARNER

    return ask(cluster, action, **details)[LEARNER]


@model.command("list")
def list_models(brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Show the stored versions. The last is live."""
    cluster = o.cluster_of(locals())
    from dialwatch.cases.commands import cases_if_readable
    from dialwatch.cases.versions import MOST_NAMED, verdicts_behind
    from dialwatch.cases.wording import subject_of
    from dialwatch.kafka import models
    from dialwatch.records.times import format_time

    cluster.require(read=[cluster.models])
    cluster.partitions_of(cluster.models)
    history = models.history(cluster)
    rows = [
        (
            one.model.version,
            format_time(one.at_ms // 1000 * 1000),
            one.cause + f" to {one.source}" * (one.source is not None),
            one.model.labels,
            len(one.model.codebook or ()),
            len(one.model.roles.used) if one.model.roles else 0,
        )
        for one in history
    ]
    screen.table("Models", ("version", "published", "cause", "labels", "prototypes", "roles"), rows)
    cases = cases_if_readable(cluster).all() if any(one.lessons for one in history) else []
    for version, verdicts in verdicts_behind(history, cases).items():
        told = [
            f"{one.word} on {subject_of(one.case)}, by {one.action.author}"
            if one.case and one.action
            else f"{one.word} on the calls of {format_time(one.lesson.moment_ms // 1000 * 1000)}"
            for one in verdicts[:MOST_NAMED]
        ]
        if told:
            screen.say(f"Version {version}: {'; '.join(told)}{'; and others' * (len(verdicts) > MOST_NAMED)}.")
    if any(published.cause.endswith("narrowed") for published in history):
        screen.say("A narrowed version stands in for one that would have flagged far more lines. Check its verdicts.")
    for live in history[-1:]:
        screen.say(f"Version {live.model.version} is live, and {'frozen' if live.frozen else 'learning'}.")


@model.command()
def export(
    file: Path,
    version: Annotated[int | None, Option(help="Default: the live one.")] = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Write a model to a file, for replay, River or another group."""
    cluster = o.cluster_of(locals())
    from dialwatch.kafka import models
    from dialwatch.storage import envelope

    chosen = models.find(cluster, version).model
    envelope.save_model(chosen, file)
    screen.say(f"Wrote version {chosen.version} to {file}.")


@model.command("import")
def import_model(file: Path, brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Make a model file live. Its window and channels must be the group's."""
    cluster = o.cluster_of(locals())
    from dialwatch.storage import envelope

    version = _order(cluster, "import", model=envelope.pack("model", envelope.load_model(file)))
    screen.say(f"{file} is live, as version {version}.")


@model.command()
def rollback(
    version: Annotated[int | None, Argument(help="Default: the one before the live one.")] = None,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Make an earlier version live again. The verdicts that it had not learned stay out until they are given again."""
    cluster = o.cluster_of(locals())
    from dialwatch.cases.wording import SET_ASIDE
    from dialwatch.kafka import models
    from dialwatch.storage import envelope

    chosen = models.find(cluster, version, earlier=True).model
    live = _order(cluster, "rollback", model=envelope.pack("model", chosen))
    screen.say(f"Version {chosen.version} is live again, as version {live}. {SET_ASIDE}")


@model.command()
def freeze(brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Stop the model changing. Verdicts are stored meanwhile."""
    screen.say(f"Frozen at version {_order(o.cluster_of(locals()), 'freeze')}.")


@model.command()
def resume(brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Learn again, starting with the verdicts that came while it was frozen."""
    screen.say(f"Learning again, at version {_order(o.cluster_of(locals()), 'resume')}.")


@model.command()
def refresh(brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Refresh the roles and try a new codebook now."""
    _order(o.cluster_of(locals()), "refresh")
    screen.say("A refresh is starting. `dialwatch model list` will show it.")


def forget(subscriber: o.Subscriber, brokers: o.Brokers = None, config: o.Config = None) -> None:
    """Erase a subscriber from windows, incidents, examples, samples, blocks, cases, notes and later snapshots."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.blocks import manual
    from dialwatch.cases import commands
    from dialwatch.kafka import topics
    from dialwatch.kafka.policies import PolicyTopic
    from dialwatch.kafka.requests import ask
    from dialwatch.storage.schema import LEARNER
    from dialwatch_core.windows.windows import subscriber_key

    name = o.number(subscriber, cluster.settings)
    changed = [cluster.cases, cluster.blocks]
    cluster.require(read=[cluster.replies, *changed], write=[cluster.erasures, *changed], describe=[cluster.state])
    topics.ensure(cluster, only=cluster.cases)  # even if no page has run, or one could later make a case of old alerts
    answers = ask(cluster, "forget", key=subscriber_key(name))
    erasure = commands.erase(cluster, name, subscriber.strip())
    if erasure.reworded:
        screen.say(f"Its number was taken out of {erasure.reworded:,} notes on other cases.")
    if erasure.left:
        screen.say(f"{erasure.left:,} notes on unrelated cases have {name}, which may mean something else, and stay.")
    if manual.erase(cluster, name):
        screen.say(f"{subscriber} was blocked, and is so no longer.")
    with suppress(UserError):  # as for lack of permission, which an erasure does not need
        cluster.require(read=[cluster.policy])
        policies = PolicyTopic(cluster)
        if name in policies.policy(policies.live).lines:
            screen.say(f"The policy still names {subscriber}, and so keeps its limits. Take that entry out.")
    if any(held for partition, held in answers.items() if partition != LEARNER):
        screen.say(f"Erased {subscriber}. Kafka keeps its calls, labels and alerts until their retention ends.")
    else:
        screen.say(f"No window was held for {subscriber}, so check the spelling. Anything else under it is erased.")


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
