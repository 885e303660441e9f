import pytest

from dialwatch.cases.export import NotHeld, all_calls
from dialwatch_core.dossier import MOST_CALLS, Dossiers, Query
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.model.model import Model
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import subscriber_key
from tests.reference import Call, columns

STARTS = [1_767_571_200_000 + 10_000 * i for i in range(2 * MOST_CALLS + 500)]


@pytest.fixture
def engine():
    engine = Engine(Model.blank(Shape()), Criteria(), lambda sample: None)
    engine.windows.add(columns([Call(line, start, 5000, "201") for start in STARTS for line in "ab"]))
    return engine


def export(dossiers, line):
    return (call.start_ms for call in all_calls(lambda query: dossiers.of(line, query), Query()))


def test_an_export_reads_its_line_once_and_the_next_reads_it_afresh(engine, monkeypatch):
    read = []
    monkeypatch.setattr(engine, "explain", lambda line, explain=engine.explain: read.append(line) or explain(line))
    dossiers = Dossiers(engine)
    first = export(dossiers, "a")
    newest = next(first)
    assert dossiers.of("b", Query()).total == len(STARTS)  # a colleague's page comes in between
    assert [newest, *first] == STARTS[::-1]
    assert read == ["a", "b"]
    engine.windows.add(columns([Call("a", STARTS[0] - 1, 5000, "201")]))
    assert list(export(dossiers, "a")) == [*STARTS[::-1], STARTS[0] - 1]


def test_two_exports_at_once_are_both_whole(engine):
    dossiers = Dossiers(engine)
    both = zip(export(dossiers, "a"), export(dossiers, "b"), export(dossiers, "a"), strict=True)
    assert list(both) == [(start,) * 3 for start in STARTS[::-1]]


def test_an_erasure_ends_an_export(engine):
    dossiers = Dossiers(engine)
    calls = export(dossiers, "a")
    next(calls)
    engine.forget(subscriber_key("a"))
    dossiers.forget()
    with pytest.raises(NotHeld):
        list(calls)
