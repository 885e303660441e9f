"""The analyst's commands that look at alerts, lines and roles."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

if TYPE_CHECKING:
    from dialwatch.kafka.cluster import Cluster


def _print_json(record: Any) -> None:
    print(json.dumps(record), flush=True)


def alerts(
    follow: Annotated[bool, Option("--follow", help="Go on printing alerts as they come.")] = False,
    held: Annotated[bool, Option("--held", help="Show those that the budget or the allow-list holds back.")] = False,
    of_ranges: Annotated[bool, Option("--ranges", help="Show only the alerts on ranges of numbers.")] = False,
    limit: Annotated[int | None, Option(min=0, help="Open incidents to show (default 30; all in JSON).")] = None,
    as_json: o.AsJson = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Show the open incidents, the most money at risk first."""
    cluster = o.cluster_of(locals())
    from dialwatch.kafka import alerts as topic
    from dialwatch_core.attacks.totals import counted

    if held:
        return _show_held(cluster, limit, as_json)
    # Programs read the JSON, and expect one kind of record. A person is shown both.
    with_ranges = of_ranges or not as_json
    cluster.require(read=[cluster.topics.alerts] * (not of_ranges) + [cluster.range_alerts] * with_ranges)
    ends = {} if of_ranges else cluster.ends(cluster.partitions_of(cluster.topics.alerts))
    range_ends = cluster.ends(cluster.partitions_of(cluster.range_alerts)) if with_ranges else {}
    incidents = topic.open_incidents(cluster, ends)
    range_alerts = topic.open_incidents(cluster, range_ends)
    most = 30 if limit is None else limit
    if as_json:
        for alert in (incidents + range_alerts)[:limit]:
            _print_json(alert)
    elif not of_ranges:
        shown = incidents[:most]
        screen.say(counted(len(incidents), "open incident") + f"; the top {len(shown)}" * (len(shown) < len(incidents)))
        for alert in shown:
            _show_incident(alert)
    if not as_json and (range_alerts or of_ranges):
        _show_ranges(range_alerts[:most], len(range_alerts))
    for batch in topic.follow(cluster, ends | range_ends) if follow else ():
        for alert in batch:
            _print_json(alert) if as_json else screen.say(screen.alert_line(alert))


def _show_incident(alert: dict[str, Any]) -> None:
    """The summary, and the first reasons that it does not already give."""
    account = f" of account {alert['account']}" if alert.get("account") else ""
    head = f"{alert['subscriber']}{account}  {_standing(alert)}  {alert['at']}  alert {alert['id']}"
    screen.say(head, style="bold")
    summary = alert.get("summary") or ""
    texts = [summary] if summary else []
    texts += [reason["text"] for reason in alert["reasons"] if reason["text"].lower() not in summary.lower()]
    for text in texts[:3]:
        screen.say(f"    {text}")
    if alert.get("lines"):
        screen.say_lines(alert["lines"], alert.get("line_count", 0))


def _standing(alert: dict[str, Any]) -> str:
    from dialwatch.cases.wording import percent

    if alert.get("cause") in ("intruder", "ceiling", "account"):
        chance = f"  {percent(alert['intruder']['probability'])} likely" if alert.get("intruder") else ""
        return f"an estimated {alert['at_risk']:,.2f} at risk{chance}"
    chance = f"  {percent(alert['probability'])} likely" if alert.get("probability") else ""
    return f"score {alert['score']:.2f}{chance}"


def _show_held(cluster: "Cluster", limit: int | None, as_json: bool) -> None:
    from dialwatch.kafka.requests import ask
    from dialwatch_core.attacks.totals import counted

    incidents = [incident for part in ask(cluster, "held").values() for incident in part]
    incidents.sort(key=lambda incident: (-incident["at_risk"], incident["at"]))
    if as_json:
        for incident in incidents[:limit]:
            _print_json(incident)
        return
    rows = [
        (incident["subscriber"], incident["at"], f"{incident['at_risk']:,.2f}", incident["held_by"].replace("_", "-"))
        for incident in incidents[: 30 if limit is None else limit]
    ]
    title = counted(len(incidents), "held incident")
    screen.table(title, ("subscriber", "since", "at risk, estimated", "held by"), rows)


def _show_intruder(intruder: dict[str, Any], at_risk: float) -> None:
    from dialwatch.cases.wording import percent

    chance = intruder["probability"]
    kind = f", most like this kind: {intruder['prototype']}" if chance >= 0.02 else ""
    screen.say(f"An intruder is {percent(chance)} likely{kind}. At risk, as an estimate: {at_risk:,.2f}.")
    for reason in intruder["reasons"]:
        screen.say(f"    {reason['text']}")
    rows = [
        (c["start"], f"{c['duration']:g}", c["peer"], c["destination"], f"{c['cost']:,.2f}", f"{c['probability']:.0%}")
        for c in intruder["calls"]
    ]
    screen.table("High-cost calls", ("start", "seconds", "peer", "destination", "cost", "intruder's"), rows)


def explain(
    subscriber: o.Subscriber, as_json: o.AsJson = False, brokers: o.Brokers = None, config: o.Config = None
) -> None:
    """Show a subscriber's money at risk, score, reasons, roles and latest calls, as they are now."""
    cluster = o.cluster_for_numbers(locals())
    from dialwatch.kafka.requests import ask

    found = next(
        filter(None, ask(cluster, "explain", subscriber=o.number(subscriber, cluster.settings)).values()), None
    )
    if found is None:
        raise UserError(f"no calls of {subscriber} are held yet: check the spelling, leading zeros and + included")
    if as_json:
        return _print_json(found)
    extras = "".join(
        f", {name} {found[name]:.2f}" for name in ("probability", "novelty") if found.get(name) is not None
    )
    screen.say(f"{found['subscriber']} at {found['at']}", style="bold")
    screen.say(f"{found['summary']}.")
    if found["intruder"]:
        _show_intruder(found["intruder"], found["at_risk"])
    screen.say(f"Score {found['score']:.2f} by {found['basis']} (model {found['model']}){extras}.")
    if nearest := found["prototype"]:
        screen.say(f"Nearest prototype: number {nearest['number']}, {nearest['label']}.")
    if incident := found["incident"]:
        screen.say(f"Alert {incident['id']} is open." if incident["state"] == "open" else "An incident is held back.")
    screen.table("What stands out", ("weight", "reason"), [(f"{r['weight']:.0%}", r["text"]) for r in found["reasons"]])
    if found["roles"]:
        screen.role_table(found["roles"])
    calls = [(c["start"], c["duration"], c["direction"] or "", c["peer"] or "") for c in found["calls"]]
    screen.table("Latest calls", ("start", "seconds", "direction", "peer"), calls)


def roles(
    model: Annotated[Path | None, Option(help="A model file, in place of the live model.")] = None,
    picture: Annotated[Path | None, Option(help="Draw them here: .png, .svg or .pdf.")] = None,
    as_json: o.AsJson = False,
    brokers: o.Brokers = None,
    config: o.Config = None,
) -> None:
    """Show the kinds of behaviour that the last refresh found."""
    flags = dict(locals())
    from dialwatch.kafka import models
    from dialwatch.storage import envelope
    from dialwatch_core.model.attributes import Attributes
    from dialwatch_core.model.roles import LEAST_ROWS

    chosen = envelope.load_model(model) if model else models.find(o.cluster_of(flags)).model
    if chosen.roles is None:
        raise UserError(
            f"model {chosen.version} has no roles yet: they need a refresh over {LEAST_ROWS} active subscribers"
        )
    described = chosen.roles.describe(Attributes.of(chosen.shape))
    for role in described if as_json else ():
        _print_json(role)
    if not as_json:
        screen.role_table(described, f"Roles of model {chosen.version}")
    if picture:
        from dialwatch.offline import pictures

        pictures.save(pictures.roles(chosen), picture)


def _show_ranges(alerts: list[dict[str, Any]], total: int) -> None:
    from dialwatch_core.attacks.totals import counted

    screen.say(counted(total, "open range alert") + f"; the top {len(alerts)}" * (len(alerts) < total))
    for alert in alerts:
        head = f"{alert['range']}  an estimated {alert['at_risk']:,.2f} at risk  {alert['at']}  alert {alert['id']}"
        screen.say(head, style="bold")
        screen.say(f"    {alert['summary']}")
        screen.say_lines(alert["lines"], alert.get("line_count", 0))
