"""Making up the records of cases, and a detector that only notes what it is told."""

from contextlib import closing

from dialwatch.blocks.table import BlockTable
from dialwatch.cases.casework import Casework
from dialwatch.cases.scope import Choice, to_be_seen
from dialwatch.cases.table import CaseTable, key_of
from dialwatch.storage.cases import Action, Copy, Opening
from dialwatch.storage.schema import Receipt
from dialwatch_core.attacks.totals import Sum, Totals
from dialwatch_core.calls import HOUR, MINUTE

T = 1_699_999_200_000  # a full hour
RANGE = "+25261"
_SHARED = {"r": ("range", RANGE), "f": ("account", "firm")}


def opening(id, at_risk=10.0, at_ms=T, name="201", kind="line", cause="intruder", **more):
    more.setdefault("line", name if kind == "line" else "")
    return Opening(id, kind, name, at_ms, at_ms, cause, f"about {id}", at_risk, **more)


def trunk_alert(id, at_risk, caller_id=None, destination=None):
    alert = {"id": id, "state": "open", "at": "2023-11-14T22:00:00Z", "subscriber": "gw", "cause": "intruder"}
    return alert | {
        "summary": f"about {id}",
        "at_risk": at_risk,
        "trunk": {"caller_id": caller_id, "destination": destination},
    }


def action(id, verb, at_ms=T + HOUR, name="201", kind="line", **more):
    return Action(id, kind, name, verb, "ana", at_ms, **more)


def part(line, incidents, costs, first_ms=T, probability=1.0):
    """A call of a minute in each hour. Of the incidents' ids, r is a range's and f an account's."""
    ids = incidents.split()
    starts = [first_ms + n * HOUR for n in range(len(costs))]
    sums = [Sum(1, MINUTE, cost, cost * (at_ms < T)) for at_ms, cost in zip(starts, costs, strict=True)]
    totals = Totals(f"t{line}{''.join(ids[:1])}", line, "firm" * ("f" in ids), revision=len(costs) + len(ids))
    totals.incidents = {name: _SHARED.get(name, ("line", line)) for name in ids}
    totals.first_ms, totals.last_ms = first_ms, starts[-1] + MINUTE
    totals.hours = {at_ms - at_ms % HOUR: one for at_ms, one in zip(starts, sums, strict=True)}
    totals.destinations = {"Somalia": Sum.of(sums)}
    totals.ranges = {RANGE: len(costs)}
    totals.probability, totals.is_money = probability, True
    return Copy(totals, first_ms)


def robocalls(line, incident, calls):
    """Unanswered, so they cost nothing."""
    copy = part(line, incident, [0.0])
    totals = copy.totals
    totals.pattern, totals.unit, totals.revision, totals.ranges = "robocalling", 1.0, calls, {}
    totals.hours, totals.destinations = {T: Sum(calls)}, {"United Kingdom": Sum(calls)}
    return copy


def ring(count):
    """Lines 0, 1 and so on have spent 10, 11 and so on. The first three have alerts, and so has the range."""
    alerts = [opening(f"a{n}", at_ms=T + n, name=str(n)) for n in range(3)]
    shared = opening("r", 33, T + 9, RANGE, "range", "ring", lines=("0", "1", "2"), line_count=3)
    return [*alerts, shared, *(part(str(n), f"a{n} r" if n < 3 else "r", [10 + n]) for n in range(count))]


def add(table, *records):
    table.apply((key_of(record), record) for record in records)
    return table


def table_of(*records):
    return add(CaseTable(), *records)


class Desk:
    """A table, and what the workers would hold by now of all that they have been told."""

    is_live = True

    def __init__(self, *records):
        self.table = table_of(*records)
        self.labels, self.attacks, self.ranges, self.allowances = {}, {}, {}, {}
        self.block_table = BlockTable()

    def act(self, name, verb, left_out=(), only="", whole=False, **details):
        case = self.table.get(name)
        with closing(Casework(self.table, self)) as casework:
            done = casework.act(
                case, verb, "ana", case.step, Choice(to_be_seen(case), left_out, only, whole=whole), **details
            )
            casework.confirm([done], 60)
        assert self.table.record(key_of(done)).status == "done"
        return self.table.get(name)

    def record(self, changes):
        self.table.apply(changes)

    def judge(self, label, at_ms):
        self.labels[label.subscriber, label.at] = None if label.withdrawn else label.fraud
        return Receipt((0, 0), "learned", 1, False)

    def judge_range(self, prefix, fraud):
        self.ranges[prefix] = fraud

    def judge_attacks(self, ids, fraud):
        self.attacks |= dict.fromkeys(ids, fraud)

    def allow(self, name, until_ms, everything):
        self.allowances[name] = until_ms

    def blocks(self):
        return self.block_table

    def block(self, blocks):
        for block in blocks:
            self.block_table.apply(f"block/{block.id}", block)

    def lift(self, blocks, author):
        for name in blocks:
            self.block_table.apply(f"block/{name}", None)
