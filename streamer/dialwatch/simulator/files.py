"""Write simulated traffic as CSV or JSON Lines, by the file's suffix, gzipped if it ends in .gz."""

import csv
import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dialwatch.errors import UserError
from dialwatch.simulator.traffic import Traffic, iso_times


def write_calls(traffic: Traffic, path: str | Path) -> None:
    _write(Path(path), ["subscriber", "start", "duration", "peer", "direction", "id"], traffic.records())


def write_labels(traffic: Traffic, path: str | Path) -> None:
    _write(Path(path), ["subscriber", "label", "at", "known"], _label_records(traffic))


def _label_records(traffic: Traffic) -> Iterator[dict[str, Any]]:
    for label in traffic.labels:
        yield {
            "subscriber": label.subscriber,
            "label": "fraud" if label.fraud else "normal",
            "at": iso_times(label.at),
            "known": iso_times(label.known),
        }


def _write(path: Path, fields: list[str], records: Iterable[dict[str, Any]]) -> None:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (".csv", ".jsonl", ".ndjson"):
        raise UserError(f"{path}: the name must end in .csv, .jsonl or .ndjson, with or without .gz")
    opener: Any = gzip.open if name.endswith(".gz") else open
    try:
        with opener(path, "wt", encoding="utf-8", newline="") as file:
            if suffix == ".csv":
                writer = csv.DictWriter(file, fields, lineterminator="\n")
                writer.writeheader()
                writer.writerows(records)
            else:
                file.writelines(json.dumps(record) + "\n" for record in records)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
