"""Write simulated traffic as CSV or JSON Lines, by the file's suffix, gzipped if it ends in .gz."""

import csv
import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dialwatch.errors import UserError
from dialwatch.simulator.toll import TollTraffic
from dialwatch.simulator.traffic import Traffic, iso_times
from dialwatch.simulator.wholesale import WholesaleTraffic


def write_calls(traffic: Traffic, path: str | Path) -> None:
    fields = ["subscriber", "start", "duration", "peer", "direction", "id"]
    if isinstance(traffic, TollTraffic):
        fields += ["account", *traffic.signalling, "fraud", "fraud_kind"]
    _write(Path(path), fields, traffic.records())


def write_labels(traffic: Traffic, path: str | Path) -> None:
    fields = ["subscriber", "label", "at", "known"]
    if isinstance(traffic, TollTraffic):
        fields += ["kind"]
    _write(Path(path), fields, _label_records(traffic))


def write_rates(traffic: TollTraffic, path: str | Path) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise UserError(f"{path}: the name of a rate deck must end in .csv")
    rows = [{"prefix": prefix, "rate": rate, "name": name} for prefix, (rate, name) in traffic.deck.items()]
    if isinstance(traffic, WholesaleTraffic):
        for row, (first_s, step_s) in zip(rows, traffic.increments.values(), strict=True):
            row["increments"] = f"{first_s}/{step_s}"
    _write(Path(path), list(rows[0]), rows)


def _label_records(traffic: Traffic) -> Iterator[dict[str, Any]]:
    for label in traffic.labels:
        record = {
            "subscriber": label.subscriber,
            "label": "fraud" if label.fraud else "normal",
            "at": iso_times(label.at),
            "known": iso_times(label.known),
        }
        if label.kind:
            record["kind"] = label.kind
        yield record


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
