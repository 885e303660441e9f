"""The blocks topic, and what it holds in memory. `storage.blocks` describes its records.

One thread changes a table, and others may look up blocks meanwhile.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster
from dialwatch.kafka.table import Change, Table, by_kind, records_of
from dialwatch.kafka.writer import Writer
from dialwatch.storage.blocks import KEPT_AFTER_END_MS, Block, CallForHelp, Lift, Target
from dialwatch_core.calls import DAY


class BlockTable:
    def __init__(self) -> None:
        self.blocks: dict[str, Block] = {}  # by id, ended ones too
        self.lifts: dict[str, Lift] = {}  # by the block's id
        self.calls_for_help: dict[str, CallForHelp] = {}  # by KEY/HOUR
        # By kind and then by name. A "member" is a line of a blocked account. The tuples are replaced, never changed.
        self._index: dict[str, dict[str, tuple[Block, ...]]] = {"line": {}, "account": {}, "range": {}, "member": {}}

    def apply(self, key: str, record: Any) -> None:
        kind, _, name = key.partition("/")
        if kind == "block":
            self._replace(name, record)
        else:
            records: dict[str, Any] = self.lifts if kind == "lift" else self.calls_for_help
            if record is None:
                records.pop(name, None)
            else:
                records[name] = record

    def topic(self, cluster: Cluster) -> Table:
        """To load or follow, which fills this table."""

        def apply(changes: list[Change]) -> None:
            for change in changes:
                self.apply(*change)

        kinds = {"block": Block, "lift": Lift, "help": CallForHelp}
        return Table(cluster, cluster.blocks, decode=by_kind(kinds), apply=apply)

    def of(self, kind: str, name: str) -> tuple[Block, ...]:
        """The blocks of a line, an account, a range or a member, narrow and ended ones too."""
        return self._index[kind].get(name, ())

    def on(self, target: Target, at_ms: int) -> list[Block]:
        """The live blocks on exactly that, and on nothing wider or narrower."""
        return [block for block in self.of(*target.subject) if block.scope == target and self.is_live(block, at_ms)]

    def of_kind(self, kind: str) -> list[Block]:
        return [block for blocks in self._index[kind].copy().values() for block in blocks]

    def has_any(self, kind: str) -> bool:
        return bool(self._index[kind])

    def is_live(self, block: Block, at_ms: int) -> bool:
        """Whether it has neither run out nor been lifted. A report-only block can be live, yet refuses nothing."""
        return at_ms < block.until_ms and block.id not in self.lifts

    def live(self, at_ms: int) -> list[Block]:
        return [block for block in self.blocks.copy().values() if self.is_live(block, at_ms)]

    def tidy(self, at_ms: int) -> Iterator[Change]:
        """The changes that delete what ended long ago. Nobody writes those keys again, so anybody may make them."""
        long_ago_ms = at_ms - KEPT_AFTER_END_MS
        for block in self.blocks.copy().values():
            lift = self.lifts.get(block.id)
            if (lift.at_ms if lift else block.until_ms) < long_ago_ms:
                yield f"block/{block.id}", None
        for name, lift in self.lifts.copy().items():
            if lift.at_ms < long_ago_ms and name not in self.blocks:  # only after its block, or that would hold again
                yield f"lift/{name}", None
        for name, call in self.calls_for_help.copy().items():
            if call.at_ms < at_ms - DAY:
                yield f"help/{name}", None

    def _replace(self, name: str, new: Block | None) -> None:
        """The new block is entered before the old one is taken out, so that a look-up never falls between them."""
        old = self.blocks.get(name)
        if new is None:
            self.blocks.pop(name, None)
        else:
            self.blocks[name] = new
            for kind, target in _entries(new):
                self._index[kind][target] = (*self.of(kind, target), new)
        if old is not None:
            for kind, target in _entries(old):
                if others := tuple(block for block in self.of(kind, target) if block is not old):
                    self._index[kind][target] = others
                else:
                    self._index[kind].pop(target, None)


def _entries(block: Block) -> list[tuple[str, str]]:
    return [(block.kind, block.target), *(("member", line) for line in block.lines)]


def read_table(cluster: Cluster) -> BlockTable:
    """What the topic holds now. Without the topic, there are no blocks."""
    cluster.require(read=[cluster.blocks])  # or a hidden topic would pass for none
    table = BlockTable()
    if cluster.blocks in cluster.partition_counts():
        table.topic(cluster).load()
    return table


def write(cluster: Cluster, changes: Iterable[Change]) -> None:
    """Returns once Kafka has them all."""
    Writer(cluster, 3 * PATIENCE_SECONDS).write(records_of(cluster.blocks, changes))
