"""Where the public data sets are kept. They are not part of the repository."""

import os
from pathlib import Path

DEFAULT_ROOT = Path(__file__).resolve().parents[2] / "shared" / "data"


def data_folder(name: str) -> Path | None:
    """The folder of one data set under DIALWATCH_DATA, or None where it is absent."""
    folder = Path(os.environ.get("DIALWATCH_DATA") or DEFAULT_ROOT) / name
    return folder if folder.is_dir() else None
