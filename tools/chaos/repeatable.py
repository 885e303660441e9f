"""A worker whose alerts follow from its calls alone, so that they can be compared byte for byte.

Three things reach an engine from outside its partition, and the call at which each arrives depends on timing: suspect
ranges, a watch's word that an incident involves a line, and verdicts. A `normal` verdict ends an attack when it
arrives, and a group that reads a backlog takes it a day of event time later than one that keeps up.

The ranges are still watched, saved and restored, and each verdict is still answered. The planted lines, which raise no
alert here, are still involved.
"""

from dialwatch.cli import main
from dialwatch.daemon.partition.ranges import SightingReader
from dialwatch_core.attacks.attack import Involvement
from dialwatch_core.engine import Engine
from dialwatch_core.intruders.suspects import Suspects

_involve = Engine.involve


def _involve_if_planted(engine: Engine, word: Involvement) -> None:
    if word.line.startswith("planted-"):
        _involve(engine, word)


if __name__ == "__main__":
    SightingReader.suspects = Suspects.of({})  # type: ignore[assignment, method-assign]
    Engine.involve = _involve_if_planted  # type: ignore[assignment, method-assign]
    Engine.take_verdict = lambda *_: []  # type: ignore[method-assign]
    main()
