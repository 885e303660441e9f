"""What people do about blocks: make one, lift one, and erase a subscriber from them."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from confluent_kafka import Message

from dialwatch.blocks.callbacks import key_of
from dialwatch.blocks.table import BlockTable, read_table, write
from dialwatch.errors import UserError
from dialwatch.kafka import intake, topics
from dialwatch.kafka.cluster import Cluster, PartitionId
from dialwatch.kafka.intake import decoder_for
from dialwatch.kafka.table import Change
from dialwatch.kafka.tail import newest
from dialwatch.records.times import now_ms
from dialwatch.storage.blocks import Block, Lift, Target

MOST_LINES_BYTES = 500_000  # of one account's block, which must fit a message
CALLS_SEARCHED = 2_000_000  # the newest, for an account's lines
MOST_TEXT_CHARS = 500


def place(cluster: Cluster, block: Block) -> Block:
    """It takes the place of the target's other manual blocks. An automatic block stays beside it."""
    if max(len(block.author), len(block.reason)) > MOST_TEXT_CHARS:
        raise UserError(f"a block's author and reason may each be {MOST_TEXT_CHARS} characters at most")
    searched = [cluster.keyed_calls] if block.kind == "account" else []
    cluster.require(read=[cluster.blocks, *searched], write=[cluster.blocks])
    topics.ensure(cluster, only=cluster.blocks)
    if block.kind == "account":
        block = msgspec.structs.replace(block, lines=lines_of(cluster, block.target))
    others = [other for other in read_table(cluster).on(block.scope, now_ms()) if other.id != block.id]
    write(cluster, [(f"block/{block.id}", block), *_lifts([one for one in others if not one.automatic], block.author)])
    return block


def lift(cluster: Cluster, table: BlockTable, target: Target, author: str) -> list[Block]:
    """Undo the target's blocks, manual and automatic. Returns them."""
    blocks = table.on(target, now_ms())
    write(cluster, _lifts(blocks, author))
    return blocks


def _lifts(blocks: list[Block], author: str) -> list[Change]:
    return [(f"lift/{block.id}", Lift(now_ms(), author, "removed")) for block in blocks]


def erase(cluster: Cluster, name: str) -> int:
    """Delete every record's mention of a subscriber. Returns how many of its own blocks were still live."""
    table = read_table(cluster)
    changes: list[Change] = [(f"help/{key}", None) for key in table.calls_for_help if key.startswith(key_of(name))]
    for block in table.blocks.values():
        if block.kind != "range" and block.target == name:
            changes += [(f"block/{block.id}", None), (f"lift/{block.id}", None)]
        elif name in block.lines:
            lines = tuple(line for line in block.lines if line != name)
            changes.append((f"block/{block.id}", msgspec.structs.replace(block, lines=lines)))
    if changes:
        write(cluster, changes)
    return sum(table.is_live(block, now_ms()) for block in (*table.of("line", name), *table.of("account", name)))


def lines_of(cluster: Cluster, account: str) -> tuple[str, ...]:
    """The lines that have called under an account, among the newest calls in the topic."""
    decoder = decoder_for(cluster.settings)
    lines: set[str] = set()
    for messages in newest_calls(cluster):
        if likely := [message for message in messages if _may_name(message, account)]:
            calls = intake.decode(decoder, likely, keyed=False).calls
            pairs = zip(calls.subscribers(), calls.accounts(), strict=True)
            lines.update(line for line, its_account in pairs if its_account == account)
    return as_many_as_fit(sorted(lines))


def every_line_under(cluster: Cluster, block: Block) -> tuple[str, ...]:
    """Of an account's block: those that it has, and those that the newest calls show."""
    return as_many_as_fit(sorted({*block.lines, *lines_of(cluster, block.target)}))


def newest_calls(cluster: Cluster, read_to: dict[PartitionId, int] | None = None) -> Iterator[list[Message]]:
    count = cluster.partition_counts().get(cluster.keyed_calls, 0)
    return newest(cluster, cluster.keyed_calls, count, CALLS_SEARCHED // max(count, 1), read_to)


def _may_name(message: Message, account: str) -> bool:
    """A quick test, before decoding. JSON may spell any character with a backslash."""
    value = message.value() or b""
    return account.encode() in value or b"\\" in value


def as_many_as_fit(lines: list[str]) -> tuple[str, ...]:
    size = 0
    for count, line in enumerate(lines):
        size += len(line.encode()) + 3
        if size > MOST_LINES_BYTES:
            return tuple(lines[:count])
    return tuple(lines)
