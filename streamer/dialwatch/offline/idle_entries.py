"""The entries of a policy that fit none of a file's calls. Such an entry is often misspelt, and protects nobody."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dialwatch_core.calls import Calls
from dialwatch_core.policy.policy import EVERY_LINE, Policy
from dialwatch_core.policy.profile import Profile

MOST_NAMED = 5


def idle_entries(policy: Policy, batches: Iterable[Calls]) -> list[str]:
    """As `lines."2001"`. Each table is tried alone, with a profile for each entry, to see which entries win a call."""
    if not policy:
        return []
    lines = {entry: entry for entry in policy.lines if entry != EVERY_LINE}
    accounts = {entry: entry for entry in policy.accounts}
    tables = {
        "accounts": replace(policy, profiles=dict.fromkeys(accounts, Profile()), accounts=accounts, lines={}),
        "lines": replace(policy, profiles=dict.fromkeys(lines, Profile()), accounts={}, lines=lines),
    }
    is_used = {title: np.zeros(len(table.names), bool) for title, table in tables.items()}
    for calls in batches:
        for title, table in tables.items():
            places = table.places_for(calls)
            is_used[title][places[places >= 0]] = True
    return [
        f"{title}.{json.dumps(table.names[place], ensure_ascii=False)}"
        for title, table in tables.items()
        for place in np.flatnonzero(~is_used[title]).tolist()
    ]


def idle_text(idle: list[str]) -> str:
    more = f", and {len(idle) - MOST_NAMED:,} more" * (len(idle) > MOST_NAMED)
    return f"These entries of the policy apply to no call here: {', '.join(idle[:MOST_NAMED])}{more}."
