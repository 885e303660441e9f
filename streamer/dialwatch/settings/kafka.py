"""Settings of the daemon and its topics."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from dialwatch.errors import UserError
from dialwatch.settings import spans
from dialwatch.settings.values import NotJson, Span


def _flat(table: Any, prefix: str = "") -> Any:
    """librdkafka's names, whether they came quoted, as TOML's dotted keys, or with a variable's underscores."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + (key if key == "log_level" else key.replace("_", "."))
        text = str(value).lower() if isinstance(value, bool) else str(value)
        flat.update(_flat(value, f"{name}.") if isinstance(value, dict) else {name: text})
    return flat


def _registry(table: Any) -> Any:
    """A URL alone stands for a table of one. The client wants its timeout and its counts as numbers."""
    flat = _flat({"url": table} if isinstance(table, str) else table)
    if not isinstance(flat, dict):
        return flat
    numeric = re.compile(r"timeout|.*\.(ms|sec|retries|capacity)")
    return {name: int(text) if numeric.fullmatch(name) and text.isdigit() else text for name, text in flat.items()}


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class Topics(BaseModel):
    model_config = ConfigDict(extra="forbid")

    calls: Name = "calls"
    labels: Name = "labels"
    alerts: Name = "alerts"
    range_alerts: Name | None = None  # the name of `alerts` and ".ranges", unless given
    erasures: Name | None = None  # the name of `calls` and ".erasures", unless given
    dead_letters: Name = "dead-letters"
    scores: Name | None = None


class KafkaSettings(BaseModel):
    brokers: str = "localhost:9092"
    group: Name = "dialwatch"
    topics: Topics = Topics()
    kafka: Annotated[dict[str, Any], BeforeValidator(_flat), Field(repr=False)] = {}
    oauth_callback: str | None = Field(None, pattern=r"^[\w.]+:[\w.]+$")
    schema_registry: Annotated[dict[str, Any], NotJson, BeforeValidator(_registry), Field(repr=False)] = {}
    create_topics: bool = True
    partitions: int = Field(4, ge=1, le=1024)
    replicas: int | None = Field(None, ge=1, le=32)
    processes: int | None = Field(None, ge=1, le=1024)
    rekey: bool = False
    http: str = "127.0.0.1:9464"
    commit_interval: Span = "100ms"
    snapshot_interval: Span = "10m"
    refresh_pause: Span = "1m"
    refresh_timeout: Span = "5m"

    def processes_for(self, partitions: int) -> int:
        """Unless set, one for each core that affinity and a container's quota allow, up to the partitions."""
        if self.processes:
            return self.processes
        from joblib import cpu_count

        return min(int(cpu_count()), partitions)

    def check_kafka(self) -> None:
        names = [name for name in self.topics.model_dump().values() if name]
        if len(set(names)) < len(names):
            raise UserError("topics: each needs a name of its own")
        if not 0.001 <= spans.seconds(self.commit_interval) <= 5:
            raise UserError("commit_interval must be from 1ms to 5s")
        address = re.fullmatch(r"[^\s:]*:(\d{1,5})", self.http)
        if not address or int(address[1]) > 65535:
            raise UserError(f"http must be HOST:PORT, not {self.http!r}")
