"""The policy topic, which carries the policy to every worker and server. It is compacted, and has these keys:

    chunk/ID/N    part N of one version's compressed policy
    version/ID    that Version, written only after Kafka has all its chunks
    configured    the checksum of the policy that a worker last published from its `policy` setting

Kafka cannot refuse a write because another came first. So each writer numbers its version after the one that it saw,
and of two with one number, the first in the topic counts. The other's writer reads that back, and is told.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterable
from dataclasses import replace

from confluent_kafka import Message

from dialwatch.errors import UserError
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import PATIENCE_SECONDS, Cluster, offset_of, text_key
from dialwatch.kafka.rates import ABANDONED_AFTER_MS, CHUNK_BYTES
from dialwatch.kafka.table import Table
from dialwatch.kafka.tail import read
from dialwatch.kafka.writer import Record, Writer
from dialwatch.records.policies import spell_lines
from dialwatch.records.times import format_time, now_ms
from dialwatch.storage.envelope import Damaged, pack, unpack
from dialwatch.storage.policies import Version, pack_policy, unpack_policy
from dialwatch_core.policy.policy import Policy

KEPT_VERSIONS = 50
MOST_TEXT_CHARS = 200  # of an author or a note


class PolicyConflict(UserError):
    """Somebody else has changed the policy since the writer saw it. Nothing has been changed."""

    def __init__(self, live: Version | None) -> None:
        self.live = live
        now = f"{live.author} made version {live.number} live at {format_time(live.at_ms)}" if live else "there is none"
        super().__init__(f"the policy has changed meanwhile: {now}. Look at it, and make your change again")


def _decode(key: str, message: Message) -> object:
    """Of a chunk, only its offset and its time are kept."""
    if key.startswith("chunk/"):
        return offset_of(message), message.timestamp()[1]
    return (
        unpack("checksum", message.value(), str) if key == "configured" else unpack("version", message.value(), Version)
    )


class PolicyTopic:
    """What the topic held when this was made, or last reloaded. Threads may share it."""

    def __init__(self, cluster: Cluster) -> None:
        self.versions: list[Version] = []  # the oldest first
        self._cluster = cluster
        self._table = Table(cluster, cluster.policy, decode=_decode)
        self._lock = threading.RLock()
        self._read: tuple[str, Policy] | None = None  # the last, with its checksum
        self._exists = False
        self.reload()

    @property
    def live(self) -> Version | None:
        return next(reversed(self.versions), None)

    @property
    def number(self) -> int:
        """Of the live version, or 0."""
        return live.number if (live := self.live) else 0

    def reload(self) -> bool:
        """Returns whether another version is live now. It costs one question to Kafka if nothing was written."""
        with self._lock:
            before = self.live
            self._exists = self._exists or self._cluster.policy in self._cluster.partition_counts()
            if self._exists and self._table.reload():
                versions: list[Version] = []
                for row in self._table.rows.values():
                    if isinstance(row, Version) and (not versions or row.number > versions[-1].number):
                        versions.append(row)
                self.versions = versions
            return self.live != before

    def version(self, number: int) -> Version | None:
        """None for 0."""
        found = next((one for one in self.versions if one.number == number), None)
        if number and not found:
            kept = f"versions {self.versions[0].number} to {self.number} are kept" if self.versions else "there is none"
            raise UserError(f"there is no version {number} of the policy: {kept}")
        return found

    def policy(self, version: Version | None) -> Policy:
        """That of None is empty."""
        settings = self._cluster.settings
        if version is None:
            return Policy(region=settings.region, timezone=settings.timezone or "UTC")
        with self._lock:
            if not self._read or self._read[0] != version.checksum:
                stored = unpack_policy(self._data_of(version), settings.region, settings.timezone)
                names = spell_lines(list(stored.lines), settings.dialect)  # its writer may have known no region
                lines = dict(zip(names, stored.lines.values(), strict=True))
                self._read = version.checksum, replace(stored, lines=lines)
            return self._read[1]

    def publish(self, policy: Policy, author: str, note: str, replaces: int, undo_to: int | None = None) -> Version:
        """Make a policy live in place of version `replaces`, or raise PolicyConflict. The same policy is no change."""
        if max(len(author), len(note)) > MOST_TEXT_CHARS:
            raise UserError(f"a policy's author and note may each be {MOST_TEXT_CHARS} characters at most")
        cluster = self._cluster
        for name, profile in policy.profiles.items():
            if (receiver := cluster.settings.notify.get(profile.receiver or "")) and not receiver.customer:
                raise UserError(
                    f"profiles.{name}.receiver: [notify.{profile.receiver}] is told of everybody's lines. "
                    "If it is a customer's, give it customer = true"
                )
        cluster.require(read=[cluster.policy], write=[cluster.policy])
        topics.ensure(cluster, only=cluster.policy)
        checksum = policy.checksum
        self.reload()
        live = self.live
        if live and live.checksum == checksum and undo_to is None and self._is_whole(live):
            return live
        if self.number != replaces:
            raise PolicyConflict(live)

        data = pack_policy(policy)
        chunks = [data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)]
        sizes = len(chunks), len(policy.profiles), len(policy.accounts), len(policy.lines)
        undo_to = replaces if undo_to is None else undo_to
        new = Version(replaces + 1, uuid.uuid4().hex, now_ms(), author, note, undo_to, checksum, *sizes)
        self._write((f"chunk/{new.id}/{n}", chunk) for n, chunk in enumerate(chunks))
        self._write([(f"version/{new.id}", pack("version", new))])
        self.reload()
        counts = new in self.versions
        self._tidy()
        if not counts:
            raise PolicyConflict(self.live)
        return new

    def undo(self, author: str, replaces: int) -> Version:
        """Bring back the policy from before version `replaces`, as a new version. A second undo goes further back."""
        self.reload()
        live = self.live
        if self.number != replaces:
            raise PolicyConflict(live)
        if live is None or live.undo_to < 0:
            raise UserError("there is no change of the policy to undo")
        earlier = self.version(live.undo_to)
        note = f"undo, back to version {earlier.number}" if earlier else "undo, back to no policy"
        return self.publish(self.policy(earlier), author, note, replaces, earlier.undo_to if earlier else -1)

    def was_configured(self, checksum: str) -> bool:
        with self._lock:
            return self._table.rows.get("configured") == checksum

    def note_configured(self, checksum: str) -> None:
        self._write([("configured", pack("checksum", checksum))])

    def _is_whole(self, version: Version) -> bool:
        try:
            self.policy(version)
        except Damaged:
            return False
        return True

    def _data_of(self, version: Version) -> bytes:
        keys = [f"chunk/{version.id}/{n}" for n in range(version.chunks)]
        try:
            offsets = [self._table.rows[key][0] for key in keys]
            batches = read(self._cluster, (self._cluster.policy, 0), min(offsets), max(offsets) + 1)
            chunks = {text_key(message): message.value() or b"" for batch in batches for message in batch}
            return b"".join(chunks[key] for key in keys)
        except KeyError:
            raise Damaged(f"version {version.number} of the policy is not whole: publish it again") from None

    def _tidy(self) -> None:
        """Delete the versions that are too old or came second, the latest first, so that no loser outlasts its winner.

        Chunks with no version may belong to a publication under way, unless they are old.
        """
        with self._lock:
            rows = dict(self._table.rows)
            kept = {one.id for one in self.versions[-KEPT_VERSIONS:]}
        gone = [row.id for row in reversed(rows.values()) if isinstance(row, Version) and row.id not in kept]
        chunks = [(key, key.split("/")[1], row[1]) for key, row in rows.items() if key.startswith("chunk/")]
        long_ago_ms = now_ms() - ABANDONED_AFTER_MS
        keys = [f"version/{id}" for id in gone]
        keys += [key for key, id, at_ms in chunks if id in gone or (id not in kept and at_ms < long_ago_ms)]
        if keys:
            self._write((key, None) for key in keys)

    def _write(self, records: Iterable[tuple[str, bytes | None]]) -> None:
        cluster = self._cluster
        Writer(cluster, 3 * PATIENCE_SECONDS).write(Record(cluster.policy, key, value, 0) for key, value in records)
