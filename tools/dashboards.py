"""Write the Grafana dashboards in deploy/grafana/dashboards, with Grafana's own SDK."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueGraphMode, DataSourceRef
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DashboardLinkType, VariableRefresh
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

FOLDER = Path(__file__).parents[1] / "deploy" / "grafana" / "dashboards"
SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
OUR_TARGETS = '{__name__=~"dialwatch_(gate_)?ready",job="$job"}'  # the job may hold other programs too


def own(name: str, labels: str = "") -> str:
    """A metric of the chosen workers."""
    name = name if name.startswith("process_") else f"dialwatch_{name}"
    return f'{name}{{job="$job",instance=~"$instance"{"," * bool(labels)}{labels}}}'


def rate(name: str, by: str, labels: str = "") -> str:
    return f"sum by ({by}) (rate({own(name, labels)}[$__rate_interval]))"


def hourly(name: str, by: str) -> str:
    return f"3600 * {rate(name, by)}"


def quantile(name: str, q: float) -> str:
    return f"histogram_quantile({q}, {rate(name + '_bucket', 'le')})"


def figure(title: str, description: str, unit: str, query: str) -> Any:
    panel = stat.Panel().title(title).description(description).unit(unit).span(4).height(4).datasource(SOURCE)
    panel.color_mode(BigValueColorMode.NONE).graph_mode(BigValueGraphMode.NONE)
    return panel.with_target(prometheus.Dataquery().expr(query).instant().ref_id("A"))


def graph(title: str, description: str, unit: str, queries: dict[str, str]) -> Any:
    """`queries` go by their legend."""
    panel = timeseries.Panel().title(title).description(description).unit(unit).span(8).height(7).datasource(SOURCE)
    panel.min(0).legend(common.VizLegendOptions().show_legend(True))
    for letter, (legend, query) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().expr(query).legend_format(legend).ref_id(letter))
    return panel


def service() -> list[Any]:
    partition = "partition {{partition}}"
    worker = "{{instance}}"
    outcome = "{{outcome}}"
    on_time = rate("call_lateness_seconds_bucket", "job", 'le="21600.0"')
    return [
        figure(
            "Workers ready",
            "Instances whose processes all reach Kafka and have restored their partitions.",
            "none",
            f"sum({own('ready')})",
        ),
        figure("Calls a second", "Valid calls, repeats included.", "short", rate("calls_total", "job")),
        figure("Lag", "Calls that wait in the topic.", "short", f"sum({own('lag_calls')})"),
        figure("Subscribers", "Those held in memory.", "short", f"sum({own('subscribers')})"),
        figure(
            "Quietest partition",
            "Time since its last call. It climbs on a dead feed.",
            "s",
            f"max(time() - {own('last_call_timestamp_seconds')})",
        ),
        figure(
            "Restored", "The partition that is least far on.", "percentunit", f"min({own('restore_progress_ratio')})"
        ),
        graph("Calls", "Repeated and too old calls change nothing.", "cps", {outcome: rate("calls_total", "outcome")}),
        graph(
            "Calls out of step",
            "A switch is behind, history is being sent, or a clock is wrong.",
            "cps",
            {
                "over 6 hours late": f"{rate('call_lateness_seconds_count', 'job')} - {on_time}",
                "over a day ahead": rate("calls_ahead_total", "job"),
            },
        ),
        graph("Lag by partition", "Calls that wait in the topic.", "short", {partition: own("lag_calls")}),
        graph(
            "Event time behind the clock",
            "It grows in a backlog, and on a dead feed.",
            "s",
            {partition: f"time() - ({own('watermark_timestamp_seconds')} > 0)"},
        ),
        graph(
            "Dead letters",
            "Each is in the dead-letter topic, with its origin.",
            "cps",
            {
                "all": rate("rejects_total", "job"),
                "{{record}} {{reason}}": rate("rejects_total", "record, reason") + " > 0",
            },
        ),
        graph(
            "Batch and commit time",
            "Alerts wait for both. Slow commits point to the brokers.",
            "s",
            {f"{name} p{q}": quantile(f"{name}_seconds", q / 100) for name in ("batch", "commit") for q in (50, 99)},
        ),
        graph(
            "Transactions",
            "A rebalance aborts a few. After an unknown outcome a worker restores from Kafka.",
            "cps",
            {outcome: rate("transactions_total", "outcome")},
        ),
        graph(
            "Sightings that wait",
            "Messages about foreign and high-cost calls. While they wait, range and account alerts are late.",
            "short",
            {partition: own("lag_sightings")},
        ),
        graph(
            "Ranges, destinations and accounts",
            "Held in memory. At a limit, those that were used longest ago are dropped.",
            "short",
            {
                "{{kind}}": f"sum by (kind) ({own('watched')})",
                "{{kind}} dropped an hour": hourly("watched_evicted_total", "kind"),
            },
        ),
        graph(
            "Rate deck",
            "Every worker should have the same number of prices. With none, prices are relative.",
            "short",
            {worker: own("rate_deck_rows"), "decks {{outcome}} an hour": hourly("rate_decks_total", "outcome")},
        ),
        graph(
            "Policy",
            "Every worker should have the same version. 0 is no policy.",
            "short",
            {worker: own("policy_version"), "refused an hour": hourly("policies_refused_total", "job")},
        ),
        graph(
            "Memory",
            "Resident in all processes of each instance.",
            "bytes",
            {worker: own("process_resident_memory_bytes")},
        ),
        graph(
            "Processor",
            "100% is one core, and about the most that a process uses. Near that for each process, add more.",
            "percentunit",
            {worker: rate("process_cpu_seconds_total", "instance")},
        ),
        graph(
            "Snapshots an hour",
            "A damaged one makes a restore use the one before.",
            "short",
            {outcome: hourly("snapshots_total", "outcome")},
        ),
    ]


def detection() -> list[Any]:
    scores = heatmap.Panel().title("Scores").description("Calls a second, by the score that followed.").unit("cps")
    # The builder's own zeros are outside Grafana's ranges.
    colours = heatmap.HeatmapColorOptions().scheme("Blues").reverse(True).steps(64).exponent(0.5).fill("dark-blue")
    scores.span(8).height(7).datasource(SOURCE).color(colours)
    scores.with_target(
        prometheus.Dataquery()
        .expr(rate("score_bucket", "le", 'le!="+Inf"'))
        .format(PromQueryFormat.HEATMAP)
        .legend_format("{{le}}")
        .ref_id("A")
    )
    tested = "Over the last 500 verdicts, each scored before it was learned."
    precision, recall = (f"max({own(name + '_ratio')})" for name in ("precision", "recall"))
    opened, held = (f"sum({own('incidents', labels)})" for labels in ('state="open"', 'state="held"'))
    return [
        figure("Open incidents", "`dialwatch alerts` lists them.", "short", opened),
        figure("Held incidents", "They wait on the budget, or are on the allow-list.", "short", held),
        figure("Precision", tested, "percentunit", precision),
        figure("Recall", f"{tested} Fraud that nobody labelled is not counted.", "percentunit", recall),
        figure("Verdicts learned", "By the live model.", "short", f"max({own('model_labels')})"),
        figure(
            "Frozen", "While frozen, verdicts are stored for later.", "bool_yes_no", f"max({own('learner_frozen')})"
        ),
        graph(
            "Alerts an hour",
            "Audits are random picks. A held incident may still open later.",
            "short",
            {"{{state}}": hourly("alerts_total", "state"), "held by {{by}}": hourly("alerts_held_total", "by")},
        ),
        graph(
            "Incidents opened an hour",
            "By cause. An escalation is a new incident in place of one that got much worse.",
            "short",
            {"{{cause}}": hourly("opened_total", "cause"), "escalations": hourly("escalations_total", "job")},
        ),
        graph(
            "Money gone before alerts, an hour",
            "The money at risk when each incident opened, in the rate deck's currency or else in relative units.",
            "short",
            {"{{cause}}": hourly("alerted_money_total", "cause")},
        ),
        graph(
            "Money at risk",
            "In lines' incidents. `dialwatch alerts --held` lists those that have raised no alert.",
            "short",
            {"{{state}}": f"sum by (state) ({own('money_at_risk')})"},
        ),
        graph(
            "Range alerts an hour",
            "Those that opened. `dialwatch alerts --ranges` lists them.",
            "short",
            {"{{cause}}": "3600 * " + rate("range_alerts_total", "cause", 'state="open"')},
        ),
        graph(
            "Suspect ranges",
            "A call to one is evidence of an intruder. Every worker should have the same number.",
            "short",
            {"{{instance}}": own("suspect_ranges")},
        ),
        scores,
        graph(
            "Threshold",
            "The score that an incident needs. The budget raises it.",
            "none",
            {"partition {{partition}}": own("alert_threshold")},
        ),
        graph("Precision and recall", tested, "percentunit", {"precision": precision, "recall": recall}),
        graph(
            "Verdicts an hour",
            "An unmatched verdict found no counts to learn from.",
            "short",
            {"{{outcome}}": hourly("labels_total", "outcome")},
        ),
        graph(
            "Model version",
            "Every worker should keep up with the learner.",
            "none",
            {"learner": f"max({own('learner_model_version')})", "{{instance}}": own("model_version")},
        ),
        graph(
            "Model size",
            "Prototypes come and go as verdicts require.",
            "none",
            {
                "{{label}} prototypes": f"max by (label) ({own('model_prototypes')})",
                "{{label}} with hidden variables": f"max by (label) ({own('model_intruders')})",
                "roles": f"max({own('model_roles')})",
            },
        ),
        graph(
            "Refreshes an hour",
            "After a failure the last model stays live.",
            "short",
            {"{{outcome}}": hourly("refreshes_total", "outcome")},
        ),
        graph(
            "Candidate codebooks an hour",
            "One goes live if it is no worse on recent verdicts, or is rebuilt after a correction or erasure.",
            "short",
            {"{{gate}}": hourly("candidates_total", "gate"), "refused": hourly("refused_codebooks_total", "job")},
        ),
    ]


def acting() -> list[Any]:
    outcome = "{{outcome}}"
    return [
        figure("High-cost calls up", "Those that the workers follow.", "short", f"sum({own('calls_in_progress')})"),
        figure("Gates ready", "A gate that is not ready lets every call through.", "none", f"sum({own('gate_ready')})"),
        figure("Blocks", "`dialwatch block` lists them.", "short", f"max(sum by (instance) ({own('blocks')}))"),
        figure("Gate p99", "The time to decide a call, without the network.", "s", quantile("gate_seconds", 0.99)),
        figure("Posted calls a second", "Records that Kafka has.", "short", rate("posted_calls_total", "job")),
        figure("Call events a second", "Starts and answers.", "short", rate("call_events_total", "job")),
        graph(
            "Gate answers",
            "Only `refused` stops a call. `reported` would have, and `unchecked` passed without a look.",
            "cps",
            {outcome: rate("gate_answers_total", "outcome")},
        ),
        graph(
            "Automatic blocks an hour",
            "A line that is `capped` or `too_old` was not blocked.",
            "short",
            {outcome: hourly("automatic_blocks_total", "outcome")},
        ),
        graph(
            "High-cost calls followed, an hour",
            "A dropped call had no end. Many of them mean that the feed loses records.",
            "short",
            {"{{fate}}": hourly("followed_calls_total", "fate")},
        ),
        graph(
            "Notifications an hour",
            "A failed one is sent again.",
            "short",
            {"{{receiver}} {{outcome}}": hourly("notifications_total", "receiver, outcome")},
        ),
        graph(
            "Failed requests",
            "A switch's requests that got an error. With a wrong token, every call goes through.",
            "cps",
            {"{{reason}}": rate("failed_requests_total", "reason")},
        ),
        graph(
            "Time to take a post",
            "Until Kafka has its calls.",
            "s",
            {f"p{q}": quantile("post_seconds", q / 100) for q in (50, 99)},
        ),
    ]


def _variable(name: str, selector: str) -> Any:
    variable = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE)
    return variable.query(f"label_values({selector}, {name})").refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def dashboards() -> dict[str, str]:
    """JSON, by file name."""
    found = {}
    for name, title, panels in (
        ("service", "service health", service()),
        ("detection", "detection and learning", detection()),
        ("acting", "calls in progress, blocks and notifications", acting()),
    ):
        board = (
            dashboard.Dashboard(f"dialwatch: {title}")
            .uid(f"dialwatch-{name}")
            .tags(["dialwatch"])
            .refresh("30s")
            .time("now-1h", "now")
            .tooltip(DashboardCursorSync.CROSSHAIR)
            .link(
                dashboard.DashboardLink("dialwatch")
                .type(DashboardLinkType.DASHBOARDS)
                .tags(["dialwatch"])
                .keep_time(True)
            )
            .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
            .with_variable(_variable("job", "dialwatch_ready"))
            .with_variable(_variable("instance", OUR_TARGETS).multi(True).include_all(True))
        )
        for number, panel in enumerate(panels, 1):
            board.with_panel(panel.id(number))
        found[f"{name}.json"] = JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"
    return found


if __name__ == "__main__":
    for file, text in dashboards().items():
        (FOLDER / file).write_text(text)
