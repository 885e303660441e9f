"""How a policy and its versions are stored."""

from __future__ import annotations

import zlib

import msgspec

from dialwatch.storage.envelope import Damaged, unpack
from dialwatch.storage.ranges import pack_without_arrays
from dialwatch_core.policy.policy import Policy
from dialwatch_core.policy.profile import Profile


class Version(msgspec.Struct, frozen=True):
    """One change of the policy. Versions count from 1, and 0 stands for no policy."""

    number: int
    id: str
    at_ms: int
    author: str
    note: str  # the file's name, or what was done
    undo_to: int  # the version whose policy an undo brings back
    checksum: str
    chunks: int
    profiles: int  # how many it has, of these three
    accounts: int
    lines: int


class _Stored(msgspec.Struct):
    profiles: dict[str, Profile]
    accounts: dict[str, str]
    lines: dict[str, str]


def pack_policy(policy: Policy) -> bytes:
    """Without the region and the time zone, which are each reader's settings."""
    return zlib.compress(pack_without_arrays("policy", policy.as_tables()), 1)


def unpack_policy(data: bytes, region: str | None, timezone: str | None) -> Policy:
    try:
        stored = unpack("policy", zlib.decompress(data), _Stored)
    except zlib.error:
        raise Damaged("the policy is not whole") from None
    if not {*stored.accounts.values(), *stored.lines.values()} <= stored.profiles.keys():
        raise Damaged("the policy names a profile that it lacks")
    return Policy(stored.profiles, stored.accounts, stored.lines, region, timezone or "UTC")
