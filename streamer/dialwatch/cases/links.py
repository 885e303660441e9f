"""Which records belong together. A link is the id of an incident or of a line's totals. A case is all that they join.

- Totals have their own id, and those of the incidents that share their calls. Empty ones count as none.
- An incident has its own id. If it has no totals, it also has a link of the one attack on its line that it goes with,
  or else the link that all its subject's other such incidents have.
- An action or a notice hangs on links, and joins none. A verdict with no alert hangs on the totals of its moment.

All this follows from one subject's records, and from which incidents have totals.
"""

from __future__ import annotations

import hashlib
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dialwatch.cases.incident import CaseIncident, incidents_of
from dialwatch.storage.cases import Action, Copy, Told
from dialwatch_core.attacks.totals import Totals
from dialwatch_core.calls import DAY, NEVER_MS


def case_id(kind: str, name: str) -> str:
    """The hash of a subject. It is in the keys of the subject's records, and is the id of its first case."""
    return hashlib.blake2b(f"{kind}:{name}".encode(errors="replace"), digest_size=8).hexdigest()


class Node(Struct, frozen=True, gc=False):
    content: CaseIncident | Totals | Action | Told
    links: tuple[str, ...]

    @property
    def joins(self) -> bool:
        return isinstance(self.content, CaseIncident | Totals)


class Linked(NamedTuple):
    nodes: dict[str, Node]  # by key; the actions are in the order in which they were read
    first: str  # a link of the subject's first case


def linked(subject: str, records: Mapping[str, Any], with_totals: Container[str]) -> Linked:
    by_key = incidents_of(subject, records, with_totals)
    incidents = list(by_key.values())
    copies = {key: record for key, record in records.items() if isinstance(record, Copy)}
    attacks = {key: copy.totals for key, copy in copies.items() if copy.has_calls}
    in_order = sorted(attacks.values(), key=lambda totals: (totals.first_ms, totals.id))
    own = f"of-{subject}"

    nodes = {key: Node(copy.totals, (copy.totals.id,)) for key, copy in copies.items()}
    nodes |= {key: Node(totals, (totals.id, *totals.incidents)) for key, totals in attacks.items()}
    joined = _attacks_joined(incidents, in_order)
    for key, one in by_key.items():
        nodes[key] = Node(one, (one.id,) if one.has_totals else (one.id, joined.get(one.id, own)))

    known = {incident.id for incident in incidents}
    # When each came to be known. A line that was only caught up in an attack on many has no alert to tell by.
    history = [(one.opening.written_ms or one.opening.at_ms, one.seniority, one.id) for one in incidents]
    actions = {key: one for key, one in records.items() if isinstance(one, Action)}
    frauds_ms = {one.at_ms for action in actions.values() if action.verb == "fraud" for one in action.judged}
    actions = {key: _on_its_totals(one, in_order, frauds_ms) for key, one in actions.items()}
    unalerted = {name for action in actions.values() if not action.covers for name in action.attacks}
    shared = [(one.first_ms, one.id) for one in in_order if one.id in unalerted or _is_only_shared(one, known)]
    timeline = sorted([*((at_ms, link) for at_ms, _, link in history), *shared])
    first = min(history, key=lambda one: one[1])[2] if history else shared[0][1] if shared else own

    def links_of(action: Action) -> tuple[str, ...]:
        if found := tuple(one.id for one in in_order if one.id in unalerted and one.id in action.attacks):
            return found
        if awaits_totals(action):
            return (action.id,)
        if action.anchor in known or action.anchor in with_totals:
            return (action.anchor,)
        if covered := tuple(name for name in action.covers if name in known):
            return covered
        return (next((link for at_ms, link in reversed(timeline) if at_ms <= action.at_ms), first),)

    for key, action in actions.items():
        nodes[key] = Node(action, links_of(actions.get(f"action/{subject}/{action.undoes}", action)))
    for key, record in records.items():
        if isinstance(record, Told):
            told_of = nodes.get(f"action/{subject}/{record.anchor}")
            nodes[key] = Node(record, told_of.links if told_of else (record.anchor,))
    return Linked(nodes, first)


def awaits_totals(action: Action) -> bool:
    """Until then it is on nothing, since it may be a typo."""
    return action.needs_totals and not action.attacks


def _on_its_totals(action: Action, attacks: list[Totals], frauds_ms: Container[int | None]) -> Action:
    """The workers make the totals of a fraud that no alert found only once they have its verdict.

    A moment before or after them is theirs only if it has been called a fraud.
    """
    if action.covers or action.attacks or not action.judged or (at_ms := action.judged[0].at_ms) is None:
        return action
    reach = DAY if at_ms in frauds_ms else 0
    then = [one.id for one in attacks if not one.incidents and one.first_ms - reach <= at_ms < one.last_ms + reach]
    return replace(action, attacks=tuple(then[-1:])) if then else action


def _is_only_shared(totals: Totals, known: set[str]) -> bool:
    return known.isdisjoint(totals.incidents) and any(kind != "line" for kind, _ in totals.incidents.values())


def _relevant_until_ms(incident: CaseIncident) -> int:
    """A high score may last for weeks. An attack that begins days into that is another matter."""
    return incident.happened_ms + DAY if incident.opening.cause in ("novelty", "codebook") else NEVER_MS


def _attacks_joined(incidents: list[CaseIncident], attacks: list[Totals]) -> dict[str, str]:
    """For the incidents with no totals. Each joins one attack at most, or a long one would make two raids one case."""
    joined: dict[str, str] = {}
    with_totals = {one.id for one in incidents if one.has_totals}
    relevant_ms = {one.id: _relevant_until_ms(one) for one in incidents}
    for one in reversed(incidents) if with_totals or attacks else ():
        if not one.has_totals and one.id not in joined:
            until_ms = one.closing.at_ms if one.closing else one.opening.at_ms + DAY if one.is_audit else NEVER_MS
            until_ms = min(until_ms, relevant_ms[one.id])
            during = (t.id for t in attacks if t.first_ms <= until_ms and one.happened_ms <= t.last_ms + DAY)
            if link := one.opening.follows if one.opening.follows in with_totals else next(during, ""):
                joined[one.id] = link
        link = one.id if one.has_totals else joined.get(one.id, "")
        if one.opening.follows and link and one.happened_ms <= relevant_ms.get(one.opening.follows, NEVER_MS):
            joined[one.opening.follows] = link
    return joined
