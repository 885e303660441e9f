"""Telling which workers are in the group.

One of format 1 takes a newer record for a damaged one, and skips it. So nothing may be written for it to read.
Workers of later formats stop at a record that is too new for them, and need no such care.
"""

from __future__ import annotations

from confluent_kafka import KafkaException

from dialwatch.kafka import permissions
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster
from dialwatch.storage.envelope import VERSION, version_of

CLIENT_ID = f"dialwatch-format-{VERSION}"  # under which a worker joins the group
_CLIENT_ID_OF_FORMAT_1 = "dialwatch"


def format_1_workers(cluster: Cluster) -> int:
    """How many there are. It is 0 where that cannot be told: under a client.id of the operator's, or with no right."""
    if "client.id" in cluster.settings.kafka or not _last_model_has_format_1(cluster):
        return 0
    return client_ids(cluster).count(_CLIENT_ID_OF_FORMAT_1)


def client_ids(cluster: Cluster) -> list[str]:
    """Of the group's members. Ask seldom: librdkafka can abort the process if a broker dies during the request."""
    group = cluster.settings.group
    try:
        described = cluster.admin.describe_consumer_groups([group], request_timeout=PATIENCE_SECONDS)[group].result()
    except KafkaException:
        return []
    return [member.client_id for member in described.members]


def _last_model_has_format_1(cluster: Cluster) -> bool:
    if permissions.lacking(cluster.admin, {cluster.models: {"read"}}, PATIENCE_SECONDS):
        return False
    last = None
    for messages in cluster.read((cluster.models, 0)):
        last = messages[-1].value()
    return version_of(last) == 1
