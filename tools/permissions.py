"""The manual's table of permissions, as a test cluster grants them. So the manual cannot drift from the product."""

import re
from pathlib import Path

from dialwatch.kafka.cluster import Cluster
from tools.broker import Permission

PAGE = Path(__file__).parents[1] / "docs" / "kafka.md"


def documented(cluster: Cluster) -> dict[str, list[Permission]]:
    """Each row's permissions, under the group's own names. A row is known by its first cell, less the backticks."""
    topics = cluster.topics
    names = {
        "calls": topics.calls,
        "calls.erasures": cluster.erasures,
        "labels": topics.labels,
        "alerts": topics.alerts,
        "alerts.ranges": cluster.range_alerts,
        "dead-letters": topics.dead_letters,
        "topics.scores": topics.scores or "scores",
    }

    def named(cell: str) -> list[str]:
        quoted = re.findall(r"`([^`]+)`", cell)
        return [names.get(name) or name.replace("GROUP", cluster.settings.group) for name in quoted]

    section = PAGE.read_text().partition("\n## Permissions\n")[2]
    table = re.findall(r"(?:^\|.*\n)+", section, re.M)[0]
    rows = {}
    for line in table.splitlines()[2:]:
        who, reads, writes, others = line.split("|")[1:-1]
        permissions = [Permission("read", "topic", name) for name in named(reads)]
        permissions += [Permission("write", "topic", name) for name in named(writes)]
        for entry in filter(str.strip, others.split(";")):
            operation, _, kind = entry.partition("`")[0].strip().partition(" on ")
            permissions += [Permission(operation, kind.removesuffix("s"), name) for name in named(entry)]
        rows[who.strip().replace("`", "")] = permissions
    return rows
