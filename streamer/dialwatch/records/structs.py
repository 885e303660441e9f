"""Some fields of JSON messages, as msgspec structs. The other fields are skipped, and may hold any bytes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from dialwatch.records.dialect import DISPENSABLE_FIELDS, SIGNALLING_FIELDS, Dialect
from dialwatch.records.rules import UNDECODABLE, Message

CHUNK = 512  # structs are made, used and freed while they are still in the processor's cache


def decode_each(decode: Callable[[Any], Any], messages: Sequence[Message], longest: int) -> list[Any]:
    """Each message as a struct, or None if it fails. They are decoded apart, so that none can shift another."""
    structs: list[Any] = []
    decoded = map(decode, messages)
    while len(structs) < len(messages):
        try:
            structs.extend(decoded)  # keeps what came before a failure, and goes on after it
        except UNDECODABLE:
            structs.append(None)
    if max(map(len, filter(None, messages)), default=0) > longest:
        for i, message in enumerate(messages):
            if message and len(message) > longest:
                structs[i] = None
    return structs


def path_tree(paths: Mapping[str, str]) -> dict[str, Any]:
    """The keys of dotted paths, nested as in a message, with each path's name at its leaf."""
    tree: dict[str, Any] = {}
    for name, path in paths.items():
        *parents, leaf = path.split(".")
        branch = tree
        for key in parents:
            if not isinstance(branch.get(key), dict):
                branch[key] = {}
            branch = branch[key]
        branch.setdefault(leaf, name)
    return tree


class Salvager:
    """For a plain call that does not decode whole, as when a caller's name in it is not UTF-8."""

    def __init__(self, dialect: Dialect) -> None:
        self._decoders: list[Any] = []
        for left_out in (), SIGNALLING_FIELDS, DISPENSABLE_FIELDS:
            paths = {name: path for name, path in dialect.call_paths.items() if name not in left_out}
            self._decoders.append(msgspec.json.Decoder(_struct(path_tree(paths))))
        self._longest = dialect.max_message_bytes

    def __call__(self, message: Message) -> dict[str, Any] | None:
        """The call's fields, or else fewer, down to those that it cannot do without. None if these fail too."""
        for decoder in self._decoders:
            [struct] = decode_each(decoder.decode, [message], self._longest)
            if struct is not None:
                return msgspec.to_builtins(struct)
        return None


def _struct(tree: Mapping[str, Any]) -> type:
    fields: list[Any] = []
    for i, (key, branch) in enumerate(tree.items()):
        kind: Any = _struct(branch) if isinstance(branch, dict) else str | int | float
        fields.append((f"field{i}", kind | None, msgspec.field(default=None, name=key)))
    return msgspec.defstruct("Message", fields, frozen=True, gc=False)
