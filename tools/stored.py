"""Every kind of stored record, and the samples of them that `tools.sample` has recorded."""

import lzma
from pathlib import Path
from typing import Any

import msgspec

from dialwatch.cli.following import Checkpoint
from dialwatch.settings.shared import Shared
from dialwatch.storage.blocks import Block, Lift, Made
from dialwatch.storage.cases import RECORD_TYPES, Action
from dialwatch.storage.decks import Publication
from dialwatch.storage.policies import Version
from dialwatch.storage.ranges import Suspect, WatchCheckpoint
from dialwatch.storage.schema import (
    Command,
    ErasureMark,
    ForwarderCheckpoint,
    Heartbeat,
    LabelTally,
    LearnerCheckpoint,
    LearnerReport,
    PartitionCheckpoint,
    Receipt,
    Reply,
    SnapshotPiece,
)
from dialwatch_core.attacks.attack import Attack
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.in_progress.follower import BusyLine
from dialwatch_core.incidents.incident import Incident
from dialwatch_core.learning.examples import Example
from dialwatch_core.learning.refresh import Sample
from dialwatch_core.model.model import Model
from dialwatch_core.ranges.accounts import Account
from dialwatch_core.ranges.counters import Page
from dialwatch_core.ranges.destinations import Destination
from dialwatch_core.ranges.episodes import Episode
from dialwatch_core.ranges.messages import Message
from dialwatch_core.ranges.ranges import Range

FIRST_KINDS: dict[str, Any] = {
    **{
        "ledger": PartitionCheckpoint,
        "incident": Incident,
        "erasure": ErasureMark,
        "allowed": dict[str, int],
        "snapshot": SnapshotPiece,
    },
    **{"learner": LearnerCheckpoint, "example": Example, "sample": Sample, "model": Model},
    **{"command": Command, "reply": Reply, "report": LearnerReport},
}
KINDS: dict[str, Any] = {
    **FIRST_KINDS,
    **{"allowed_habits": dict[str, int], "publication": Publication, "checksum": str, "checkpoint": Checkpoint},
    **{"watch": WatchCheckpoint, "range": Range, "destination": Destination, "account": Account},
    **{"episode": Episode, "page": Page, "version": Version},
    **{"sightings": Message, "suspect": Suspect, "attack": Attack, "totals": Totals, "settings": Shared},
    **{"busy": BusyLine, "block": Block, "lift": Lift, "made": Made},
    **{"pulse": Heartbeat, "receipt": Receipt, "tally": LabelTally, "forwarder": ForwarderCheckpoint},
    **{**RECORD_TYPES, "actions": list[Action]},
}
_NEW_IN_3 = {"episode", "page", "attack", "totals", "settings", "part", "told", "receiver", "signout", "version"}
KINDS_OF_VERSION = {1: set(FIRST_KINDS), 2: KINDS.keys() - _NEW_IN_3, 3: KINDS.keys() - {"worst"}}
HEAD = 10  # bytes of the envelope before its kind


def sample_path(version: int) -> Path:
    return Path(__file__).parents[1] / "tests" / "storage" / f"format-{version}.msgpack.xz"


def sample_of(version: int) -> dict[str, Any]:
    return msgspec.msgpack.decode(lzma.decompress(sample_path(version).read_bytes()))


def values_by_kind(version: int) -> dict[str, list[bytes]]:
    sample = sample_of(version)
    in_topics = [record[4] for record in sample["records"]]
    found: dict[str, list[bytes]] = {}
    for value in [*in_topics, *map(sample.get, ("checkpoint", "actions", "forwarder"))]:
        if value and value.startswith(b"DWCH"):
            found.setdefault(value[HEAD:].partition(b"\0")[0].decode(), []).append(value)
    return found
