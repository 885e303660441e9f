"""Following links, to find the records of each case. Only what has changed is followed again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from dialwatch.cases.links import Node


class Component(Struct, frozen=True, gc=False):
    """All that links join. It is a case if it has an incident or an action."""

    links: tuple[str, ...]
    keys: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.links[0]


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}  # by key
        self.components: dict[str, Component] = {}  # by name
        self._keys: dict[str, tuple[str, ...]] = {}  # by subject
        self._holders: dict[str, dict[str, None]] = {}  # the keys that have each link
        self._component_at: dict[str, Component] = {}  # by link
        self._changed: set[str] = set()  # links

    def at(self, link: str) -> Component | None:
        return self._component_at.get(link)

    def of(self, subject: str) -> set[str]:
        """The names of the components that have records of this subject."""
        links = (link for key in self._keys.get(subject, ()) for link in self.nodes[key].links)
        return {self._component_at[link].name for link in links}

    def put(self, subject: str, nodes: Mapping[str, Node]) -> None:
        """In place of the subject's earlier ones."""
        for key in self._keys.pop(subject, ()):
            for link in self.nodes.pop(key).links:
                self._changed.add(link)
                self._holders.get(link, {}).pop(key, None)
        for key, node in nodes.items():
            self.nodes[key] = node
            self._changed.update(node.links)
            for link in node.links:
                self._holders.setdefault(link, {})[key] = None
        if nodes:
            self._keys[subject] = tuple(nodes)

    def regroup(self) -> tuple[list[Component], list[Component]]:
        """The components that the changes have done away with, and those that take their place."""
        changed, self._changed = self._changed, set()
        gone = list({old.name: old for link in changed if (old := self._component_at.get(link))}.values())
        for old in gone:
            del self.components[old.name]
            changed.update(old.links)
            for link in old.links:
                del self._component_at[link]
        return gone, list(self._components_from(changed))

    def _components_from(self, links: set[str]) -> Iterator[Component]:
        for link in links:
            if not self._holders.get(link):
                self._holders.pop(link, None)
            elif link not in self._component_at:
                component = self._follow(link)
                self.components[component.name] = component
                self._component_at.update(dict.fromkeys(component.links, component))
                yield component

    def _follow(self, start: str) -> Component:
        links = [start]
        reached = {start}
        keys: dict[str, None] = {}
        for link in links:
            for key in self._holders[link]:
                if key not in keys:
                    keys[key] = None
                    node = self.nodes[key]
                    for other in node.links if node.joins else ():
                        if other not in reached:
                            reached.add(other)
                            links.append(other)
        return Component(tuple(links), tuple(keys))
