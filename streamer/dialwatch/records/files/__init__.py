"""Files of calls and labels. A bad row is reported and left out; a file that would be misread is refused.

`reader` makes one pass over a command's files, `order` sorts the calls by their end, and `tail` follows growing files.
"""

from dialwatch.records.containers import find_files
from dialwatch.records.files.order import CallFile
from dialwatch.records.files.reader import (
    FileReject,
    Report,
    file_kind,
    name_of,
    read_calls,
    read_labels,
    read_messages,
    remedy,
)

__all__ = ["CallFile", "FileReject", "Report", "file_kind", "find_files", "name_of"]
__all__ += ["read_calls", "read_labels", "read_messages", "remedy"]
