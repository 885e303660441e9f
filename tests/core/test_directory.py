import random

from dialwatch_core import directory
from dialwatch_core.calls import IN, OUT, Calls, Texts
from dialwatch_core.directory import Found, Search, find_lines
from dialwatch_core.windows.shape import Shape
from dialwatch_core.windows.windows import Windows, subscriber_key


def test_lines_are_found_as_by_looking_at_every_call(monkeypatch):
    monkeypatch.setattr(directory, "MOST_LINES", 1000)
    monkeypatch.setattr(directory, "CALLS_AT_ONCE", 50)
    monkeypatch.setattr("dialwatch_core.windows.packing.MOST_OPEN", 8)
    rng = random.Random(0)
    names = ["".join(rng.choices("aAé1\n", k=rng.randint(1, 30))) for _ in range(60)]
    peers = ["+25261", "+252612345678", "+2536", "25261234", "sip:252@x", ""]
    made = [(rng.choice(names), rng.choice(peers), f"+44{rng.randrange(9)}", rng.choice([IN, OUT])) for _ in range(400)]
    lines, called, shown, directions = zip(*made, strict=True)
    starts = [1_700_000_000_000 + 1000 * n for n in range(len(made))]
    windows = Windows(Shape(), 0)
    windows.add(Calls.of(Texts.of(lines), starts, 500, Texts.of(called), directions, caller_id=Texts.of(shown)))
    windows.forget(subscriber_key(lines[0]))
    made = [call for call in made if call[0] != lines[0]]

    def check(search, fits):
        calls = [call[0] for call in made if call[3] == OUT and fits(*call[:3])]
        assert find_lines(windows, search) == Found({n: calls.count(n) for n in calls}, len(set(calls)), len(calls))

    check(Search(prefixes=["+252"], known=[lines[1]]), lambda line, peer, _: peer[:4] == "+252" and line != lines[1])
    check(Search(caller_ids=["+443"]), lambda line, _, caller_id: caller_id == "+443")
    found = find_lines(windows, Search(["é1 aa"], names=[lines[0]]))
    assert found.lines.keys() == {line for line, *_ in made if "é1" in line and "aa" in line.lower()} != set()
    monkeypatch.setattr(directory, "MOST_SCANNED", 100)
    assert 0 < find_lines(windows, Search(prefixes=["+252"])).unscanned < len(windows)
