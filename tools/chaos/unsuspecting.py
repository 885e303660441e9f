"""A worker whose lines are judged without the suspect ranges, so that its alerts can be compared byte for byte.

A suspect range comes from another partition, and the call at which it arrives depends on timing. The ranges are still
watched, saved and restored.
"""

from dialwatch.cli import main
from dialwatch.daemon.partition.ranges import SightingReader
from dialwatch_core.intruders.suspects import Suspects

if __name__ == "__main__":
    SightingReader.suspects = Suspects.of({})  # type: ignore[assignment, method-assign]
    main()
