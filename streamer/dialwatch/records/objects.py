"""JSON records into columns, with msgspec. Each record is decoded alone, so that none can shift another."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np

from dialwatch.records import columns as col
from dialwatch.records import scanners
from dialwatch.records.columns import Column
from dialwatch.records.dialect import Dialect
from dialwatch.records.faults import Fault
from dialwatch.records.rules import NOT_TEXT, UNDECODABLE, Message, too_large

Row = dict[str, str]
_DELETED = "__deleted"  # Debezium may add this to each row that it takes out of its envelope
_OF_NUMBERS = b"0123456789.+-e,"
_Scalar = str | int | float | None
_Nothing = Literal[""] | None
decode_any = msgspec.json.Decoder(float_hook=float).decode  # which takes 1e999 too


class Cut(NamedTuple):
    """A batch of records as trimmed text. A column in which no record has a value may be left out."""

    columns: dict[str, Column]
    records: Sequence[Any]
    left_out: dict[int, Fault | None]  # the records that are in no column, each with its fault, or None if it is blank
    from_debezium: Sequence[int] = ()


class _Envelope(msgspec.Struct, gc=False):
    """Debezium's event of a row. With its schema, all of it stands under `payload`."""

    op: str = ""
    after: msgspec.Raw = msgspec.Raw()
    payload: msgspec.Raw = msgspec.Raw()


class Objects:
    """Cuts out the values at some dotted paths. A list on the way stands for its last item.

    A record with no value at any of the `vital` paths may be one of Debezium's envelopes.
    """

    separator = None

    def __init__(self, paths: Collection[str], vital: Collection[str], dialect: Dialect) -> None:
        self.paths = paths = [*paths, _DELETED]
        self._vital = vital
        self._dialect = dialect
        self._tree = _tree(paths)
        self._decode_all = self._decoder(paths)
        # Most of the paths never occur, and to look at each would take as long as decoding. So the usual decoder
        # takes only the paths that have had a value, and fails on a record that has another.
        self._usual: tuple[Collection[str], Callable[[Any], Any]] = (), self._decoder(())
        self._decode_envelope = msgspec.json.Decoder(_Envelope).decode

    def cut(self, records: Sequence[Message], depth: int = 2) -> Cut:
        seen, decode = self._usual
        structs, failed = self._each(decode, records)
        if failed and any(self._each(self._decode_all, [records[i] for i in failed])[0]):
            seen = self.paths
            structs, failed = self._each(self._decode_all, records)
        columns: dict[str, Column] = {}
        if records:
            _gather(structs, bool(failed), self._tree, seen, columns)
        if seen is self.paths:
            seen = {*self._usual[0], *columns}
            self._usual = seen, self._decoder(seen)

        left_out = put_rows(columns, records, failed, self._row)
        is_encoded = self._dialect.switch and self._dialect.switch.url_encoded
        columns = {path: _trimmed(_unquoted(one) if is_encoded else one) for path, one in columns.items()}
        flat: list[int] = []
        if marks := columns.pop(_DELETED, None):
            flat = np.flatnonzero(col.is_set(marks)).tolist()
            left_out |= dict.fromkeys(np.flatnonzero(col.ends_with(marks, "true")).tolist())
        cut = Cut(columns, records, left_out, flat)
        return self._unwrapped(cut, depth) if depth else cut

    def _row(self, record: Message) -> Row | None:
        """One record, of any shape. None for a blank line."""
        if isinstance(record, str) and not record.strip():
            return None
        found = read_object(record, self._dialect)
        row = {path: as_text(look_up(found, path)) for path in self.paths}
        if any("\ufffd" in row[path] for path in self._vital) and _mended(record) is not record:
            raise Fault("malformed", "the message is not UTF-8")
        return row

    def _each(self, decode: Callable[[Any], Any], records: Sequence[Message]) -> tuple[list[Any], list[int]]:
        """Each record's struct, and the places of those that have None instead."""
        longest = self._dialect.max_message_bytes
        if max(map(len, filter(None, records)), default=0) > longest:
            records = [record if record and len(record) <= longest else None for record in records]
        structs: list[Any] = []
        failed = []
        decoded = map(decode, records)
        while len(structs) < len(records):
            try:
                structs.extend(decoded)  # keeps what came before a failure, and goes on after it
            except UNDECODABLE:
                failed.append(len(structs))
                structs.append(None)
        return structs, failed

    def _decoder(self, paths: Collection[str]) -> Callable[[Any], Any]:
        switch = self._dialect.switch
        signs = {name for test in switch.skips for choice in test for name in choice.split("|")} if switch else ()

        def struct(tree: Mapping[str, Any]) -> Any:
            fields: list[Any] = []
            for i, (key, branch) in enumerate(tree.items()):
                if isinstance(branch, dict):
                    inner = struct(branch)
                    kind: Any = inner | list[inner] | None  # type: ignore[valid-type]
                else:
                    kind = _Nothing if branch not in paths else Any if branch in signs else _Scalar
                absent = None if isinstance(branch, dict) else ""  # so that a column of texts can be joined as it is
                fields.append((f"field{i}", kind, msgspec.field(default=absent, name=key)))
            return msgspec.defstruct("Record", fields, gc=False)

        return msgspec.json.Decoder(struct(self._tree)).decode

    def _unwrapped(self, cut: Cut, depth: int) -> Cut:
        """With the row inside each envelope. A deletion has none, and is no call."""
        is_bare = np.ones(len(cut.records), bool)
        for path in cut.columns.keys() & self._vital:
            is_bare &= ~col.is_set(cut.columns[path])
        if not is_bare.any():
            return cut
        bare = [i for i in np.flatnonzero(is_bare).tolist() if i not in cut.left_out]
        envelopes, _ = self._each(self._decode_envelope, [cut.records[i] for i in bare])
        contents = {
            i: b"null" if envelope.op in ("d", "t") else bytes(envelope.after or envelope.payload)
            for i, envelope in zip(bare, envelopes, strict=True)
            if envelope and (envelope.after or envelope.payload)
        }
        if not contents:
            return cut
        inner = self.cut(["" if content == b"null" else content for content in contents.values()], depth - 1)
        rows = list(contents)
        columns = {path: col.blank(len(is_bare)) for path in inner.columns} | cut.columns
        columns |= {path: col.put(columns[path], rows, column) for path, column in inner.columns.items()}
        records = list(cut.records)
        for i, record in zip(rows, inner.records, strict=True):
            records[i] = record
        left_out = cut.left_out | {rows[i]: fault for i, fault in inner.left_out.items()}
        return Cut(columns, records, left_out, [*cut.from_debezium, *rows])


def put_rows(
    columns: dict[str, Column], records: Sequence[Any], places: list[int], read: Callable[[Any], Row | None]
) -> dict[int, Fault | None]:
    """Read the odd records one at a time, into the columns. Returns those that are left out."""
    left_out: dict[int, Fault | None] = {}
    rows: list[Row] = []
    for i in places:
        try:
            if (row := read(records[i])) is None:
                left_out[i] = None
        except Fault as fault:
            row = None
            left_out[i] = fault
        rows.append(row or {})
    for name in {*columns, *(name for row in rows for name in row if row[name])} if rows else ():
        texts = col.of([row.get(name, "") for row in rows])
        columns[name] = col.put(columns.get(name) or col.blank(len(records)), places, texts)
    return left_out


def _trimmed(column: Column) -> Column:
    if not len(rows := scanners.untrimmed(column).nonzero()[0]):
        return column
    return col.put(column, rows, col.of(list(map(str.strip, col.strings(col.take(column, rows))))))


def read_object(record: Message, dialect: Dialect) -> dict[str, Any]:
    """Bytes that are not UTF-8 spoil only their own value."""
    if not record:
        raise Fault("malformed", "the message is empty")
    if len(record) > dialect.max_message_bytes:
        raise too_large(dialect)
    try:
        found = decode_any(_mended(record))
    except RecursionError:
        raise Fault("malformed", "the JSON is nested too deeply") from None
    except UNDECODABLE as error:
        raise Fault("malformed", str(error)) from None
    if not isinstance(found, dict):
        raise Fault("malformed", "the JSON is not an object")
    return found


def objects_in(lines: Iterable[str], dialect: Dialect) -> list[dict[str, Any]]:
    objects = []
    for line in lines:
        with suppress(Fault):
            objects.append(read_object(line, dialect))
    return objects


def look_up(record: Any, path: str, lists: bool = True) -> Any:
    """The value at a dotted path, or None. With `lists`, a list on the way stands for its last item."""
    for key in path.split("."):
        if lists and type(record) is list and record:
            record = record[-1]
        if not isinstance(record, Mapping):
            return None
        record = record.get(key)
    return record


def as_text(value: Any) -> str:
    """A whole number stands for its digits."""
    if value is None or isinstance(value, str):
        return (value or "").strip()
    if isinstance(value, dict | list):
        return NOT_TEXT + "{}"
    text = msgspec.json.encode(value).decode()
    return NOT_TEXT + text if text.isalpha() else text.removesuffix(".0")


def _mended(record: Any) -> Any:
    """The same object, unless it has bytes that are not UTF-8."""
    if isinstance(record, str) or (text := record.decode(errors="replace")).encode() == record:
        return record
    return text


def _tree(paths: Iterable[str]) -> dict[str, Any]:
    """The keys of dotted paths, nested as in a record, with each path at its leaf."""
    tree: dict[str, Any] = {}
    for path in paths:
        *parents, leaf = path.split(".")
        branch = tree
        for key in parents:
            if not isinstance(branch.get(key), dict):
                branch[key] = {}
            branch = branch[key]
        branch.setdefault(leaf, path)
    return tree


def _gather(
    structs: list[Any], is_uneven: bool, tree: Mapping[str, Any], paths: Collection[str], columns: dict[str, Column]
) -> None:
    """Add a column for each of the paths at which a struct has a value."""
    if is_uneven and (list in (kinds := set(map(type, structs))) or type(None) in kinds):
        structs = [each[-1] if type(each) is list and each else each for each in structs]
        if (example := next(filter(None, structs), None)) is None:
            return
        nothing = type(example)()
        structs = [each or nothing for each in structs]
    for i, branch in enumerate(tree.values()):
        if isinstance(branch, dict):
            _gather(list(map(attrgetter(f"field{i}"), structs)), True, branch, paths, columns)
        elif branch in paths and (column := _column(list(map(attrgetter(f"field{i}"), structs)))):
            columns[branch] = column


def _column(values: list[Any]) -> Column | None:
    """Texts, or else numbers, are joined and cut again, with no Python for each. None if no record has a value."""
    try:
        column = col.split("\0".join(values).encode(), b"\0")
    except TypeError:
        joined = msgspec.json.encode(values)[1:-1] + b","
        if others := joined.translate(None, _OF_NUMBERS):
            joined = joined.replace(b'"",', b",").replace(b"null,", b",")
        if not others or not joined.translate(None, _OF_NUMBERS):
            column = col.split((joined.replace(b".0,", b",") if b"." in joined else joined)[:-1], b",")
        else:
            is_text = set(map(type, values)) == {str, type(None)}
            column = col.of(list(map({None: ""}.get, values, values) if is_text else map(as_text, values)))
    if col.count(column) != len(values):
        column = col.of(values)
    return None if col.is_blank(column) else column


def _unquoted(column: Column) -> Column:
    rows = np.flatnonzero(col.holds(column, "%"))
    return col.put(column, rows, col.of(list(map(unquote, col.strings(col.take(column, rows))))))
