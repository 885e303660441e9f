import doctest
import pickle
from datetime import datetime, timedelta

import pandas as pd
import pyarrow
import pytest
from river import checks, compose, evaluate, linear_model, metrics, preprocessing

import dialwatch.river
from dialwatch.errors import UserError
from dialwatch.river import CallRoles, CallWindows, IntruderLVQ, ProbabilisticLVQ
from dialwatch.storage.envelope import load_model
from tests.reference import minute_counts


@pytest.fixture(scope="module")
def stream(traffic):
    """Calls of a few lines, each labelled by whether it is part of a fraud."""
    lines = {*list(traffic.episodes)[:8], *traffic.names[:25]}
    rows = zip(traffic.records(), (traffic.start + traffic.duration).tolist(), strict=True)
    episode = lambda call: traffic.episodes.get(call["subscriber"], (0, 0))  # noqa: E731
    return [(c, episode(c)[0] <= end <= episode(c)[1]) for c, end in rows if c["subscriber"] in lines][::5][:1500]


@pytest.fixture(scope="module")
def counts(stream):
    windows = CallWindows()
    rows = []
    for call, fraud in stream:
        windows.learn_one(call)
        rows.append((windows.transform_one(call), fraud))
    return rows


def end_of(call):
    return datetime.fromisoformat(call["start"]) + timedelta(seconds=call["duration"])


@pytest.mark.parametrize("estimator", [CallWindows, IntruderLVQ, ProbabilisticLVQ, CallRoles])
def test_rivers_checks(estimator):
    checks.check_estimator(estimator())
    assert estimator()._unit_test_skips() <= {check.__name__ for check in checks.yield_checks(estimator())}


# These take away fields at random, and a call without its subscriber, start or duration is rightly refused.
NEED_WHOLE_CALLS = {"check_emerging_features", "check_disappearing_features", "check_radically_disappearing_features"}
NEED_WHOLE_CALLS |= {"check_learn_many_matches_learn_one"}


@pytest.mark.parametrize("estimator", [CallWindows, IntruderLVQ, ProbabilisticLVQ, CallRoles])
def test_rivers_checks_on_calls(estimator, stream, counts):
    takes_calls = estimator in (CallWindows, IntruderLVQ)
    rows = stream if takes_calls else counts
    rows = [
        row for pair in zip(*([r for r in rows if r[1] == y][:30] for y in (True, False)), strict=True) for row in pair
    ]
    ran = set()
    for check in checks.yield_checks(estimator()):
        skipped = ran | {"check_bounded_memory_growth"} | (NEED_WHOLE_CALLS if takes_calls else set())
        if "dataset" in getattr(check, "keywords", ()) and check.__name__ not in skipped:
            check(estimator(), dataset=[(dict(x), y) for x, y in rows])
            ran.add(check.__name__)
    assert len(ran) >= 8


def test_call_windows_memory_levels_off():
    windows = CallWindows("1h")
    sizes = []
    for i in range(6000):
        windows.learn_one({"subscriber": str(i), "start": 1_767_571_200 + 30 * i, "duration": 5})
        sizes += [len(pickle.dumps(windows))] if i % 200 == 0 else []
    assert max(sizes[15:]) <= 1.1 * max(sizes[:15])


def test_the_docstring_runs():
    failed, tried = doctest.testmod(dialwatch.river)
    assert tried > failed == 0


def test_predicting_changes_nothing(stream):
    model = CallWindows() | ProbabilisticLVQ()
    for call, fraud in stream[500:700]:
        model.learn_one(call, fraud)
    twin = pickle.loads(pickle.dumps(model))
    for call, _ in stream[700:900]:
        model.predict_proba_one(call)
    assert [model.predict_proba_one(call) for call, _ in stream[600:950:9]] == [
        twin.predict_proba_one(call) for call, _ in stream[600:950:9]
    ]


def test_under_delay_every_call_counts_once_when_it_arrives(stream):
    seen = []

    class Spy(ProbabilisticLVQ):
        def predict_proba_one(self, x):
            seen.append([[x[f"window.minute.{i}{j}"] for j in "01"] for i in "01"])
            return super().predict_proba_one(x)

    with compose.learn_during_predict():
        score = evaluate.progressive_val_score(
            stream, CallWindows("2d") | Spy(), metrics.ROCAUC(), moment=end_of, delay=timedelta(hours=2)
        )
    assert score.get() > 0.85
    for i in range(0, len(stream), 37):
        own = [call for call, _ in stream[: i + 1] if call["subscriber"] == stream[i][0]["subscriber"]]
        spans = [(int(datetime.fromisoformat(c["start"]).timestamp()) * 1000, c["duration"] * 1000) for c in own]
        assert seen[i] == minute_counts(spans, sum(spans[-1]), 2880)


@pytest.mark.parametrize("middle", [preprocessing.StandardScaler, CallRoles])
def test_counts_and_roles_feed_rivers_own_classifiers(stream, middle):
    model = CallWindows() | middle() | linear_model.LogisticRegression()
    assert evaluate.progressive_val_score(stream, model, metrics.ROCAUC()).get() > 0.7


def test_models_move_to_and_from_the_daemon(files, trained, gathered, counts, tmp_path):
    example = gathered.examples[0]
    x = dialwatch.river.features.features_of(trained.shape, example.cells)
    model = ProbabilisticLVQ.load(files / "model")
    assert model.predict_proba_one(x)[True] == trained.judge(example.cells[None])["score"][0]
    model.learn_many(pd.DataFrame([x for x, _ in counts[:5]]), pd.Series([y for _, y in counts[:5]]))
    model.save(tmp_path / "model")
    assert load_model(tmp_path / "model").labels == trained.labels + 5
    assert CallWindows.for_model(tmp_path / "model").window == "14d"
    assert any(CallRoles.load(files / "model").transform_one(x).values())


def arrow(rows, labels):
    return pyarrow.Table.from_pylist(rows), pyarrow.chunked_array([labels])


def pandas(rows, labels):
    index = range(100, 100 + len(rows))
    return pd.DataFrame(rows, index).convert_dtypes(), pd.Series(labels, index)


@pytest.mark.parametrize(("batch", "column"), [(arrow, "True"), (pandas, True)])
def test_a_pipeline_learns_from_a_mini_batch_what_it_would_call_by_call(stream, batch, column):
    first = next(i for i, (_, fraud) in enumerate(stream) if fraud)
    calls, frauds = map(list, zip(*stream[first : first + 30], strict=True))
    calls[3] = calls[3] | {"peer": None}
    singly = CallWindows() | ProbabilisticLVQ()
    for call, fraud in zip(calls, frauds, strict=True):
        singly.learn_one(call, fraud)
    expected = [singly.predict_proba_one(call)[True] for call in calls]
    assert len(set(expected)) > 5

    X, y = batch(calls, frauds)
    batched = CallWindows() | ProbabilisticLVQ()
    batched.learn_many(X, y)
    chances = batched.predict_proba_many(X)
    assert type(chances) is type(X)
    assert pd.Series(chances[column]).tolist() == pytest.approx(expected)
    assert pd.Series(batched.predict_many(X)).tolist() == [chance > 0.5 for chance in expected]
    assert list(getattr(chances, "index", [])) == list(getattr(X, "index", []))
    assert len(batched.predict_many(X[:0])) == 0
    with pytest.raises(UserError, match="30 rows, but 29 labels"):
        batched.learn_many(X, frauds[1:])

    on_roles = CallWindows() | CallRoles() | linear_model.LogisticRegression()
    on_roles.learn_many(X, y)
    assert len(on_roles.predict_many(X)) == 30


@pytest.mark.parametrize("batch", [arrow, pandas])
def test_a_frame_with_gaps_gives_what_its_rows_give(counts, batch):
    rows = [dict(x) for x, _ in counts[::25]]
    rows[3] |= {"window.duration.unanswered": None}
    rows[5] = dict.fromkeys(rows[5])
    labels = [None if i == 7 else i % 3 == 0 for i in range(len(rows))]
    X, y = batch(rows, labels)
    rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    singly, batched = ((ProbabilisticLVQ(), CallRoles()) for _ in range(2))
    for one, many in zip(singly, batched, strict=True):
        many.learn_many(X, y)
        for row, label in zip(rows, labels, strict=True):
            one.learn_one(row, label)

    def table(frame):
        return (frame if batch is pandas else frame.to_pandas()).to_numpy().tolist()

    assert table(batched[0].predict_proba_many(X)) == [list(singly[0].predict_proba_one(x).values()) for x in rows]
    assert table(batched[1].transform_many(X)) == [list(singly[1].transform_one(x).values()) for x in rows]


def test_a_frame_of_calls_is_read_by_the_map_and_learned_whole_or_not_at_all():
    calls = [{"who": {"number": "1"}, "start": 1_767_571_200 + 60 * i, "duration": 0} for i in range(3)]
    windows = CallWindows(map={"subscriber": "who.number"})
    with pytest.raises(UserError, match=r"row 1: .*negative"):
        windows.learn_many(pd.DataFrame([calls[0], calls[1] | {"duration": -1}]))
    assert windows.transform_one(calls[2])["window.duration.unanswered"] == 1
    windows.learn_many(pd.DataFrame(calls))
    assert windows.transform_many(pd.DataFrame(calls))["window.duration.unanswered"].tolist() == [1, 2, 3]


def test_misuse_is_refused(files, stream):
    with pytest.raises(UserError, match="duration"):
        CallWindows().learn_one({"subscriber": "1", "start": 1_767_571_200})
    with pytest.raises(UserError, match="does not fit"):
        (CallWindows("1d") | ProbabilisticLVQ.load(files / "model")).predict_one(stream[0][0])
    with pytest.raises(UserError, match="True for fraud"):
        (CallWindows() | ProbabilisticLVQ()).learn_one(stream[0][0], "fraud")


def test_intruders_need_no_labels_learn_from_them_and_go_to_a_model_file(tmp_path):
    night = 1_767_571_200 + 2 * 3600
    raid = [{"subscriber": "201", "peer": f"0025261500000{i}", "start": night + i, "duration": 1500} for i in range(3)]
    model = IntruderLVQ(region="GB")
    assert model.predict_proba_one(raid[0] | {"peer": "02079460999"})[True] < 0.001
    for call in raid[:2]:
        model.learn_one(call, None)
    before = model.predict_proba_one(raid[2])[True]
    assert before == pickle.loads(pickle.dumps(model)).predict_proba_one(raid[2])[True] > 0.9
    assert model.at_risk_one(raid[2]) == pytest.approx(3 * 25 * 0.6, rel=0.1)

    for line in range(5):
        for call in raid:
            model.learn_one(call | {"subscriber": f"30{line}"}, False)
    assert model.predict_proba_one(raid[2])[True] < 0.5
    model.save(tmp_path / "model")
    loaded = IntruderLVQ.load(tmp_path / "model")
    for call in raid[:2]:
        loaded.learn_one(call, None)
    assert loaded.predict_proba_one(raid[2]) == model.predict_proba_one(raid[2])


def call_of(line, minute, seconds):
    return {"subscriber": line, "start": 1_767_571_200 + 60 * minute, "duration": seconds, "peer": "+252612345601"}


@pytest.mark.parametrize("labels", [None, [None], pd.Series([float("nan")]), pyarrow.array([None], pyarrow.bool_())])
def test_an_unlabelled_call_is_counted_and_teaches_nothing(labels):
    model = CallWindows() | ProbabilisticLVQ()
    if labels is None:
        model.learn_one(call_of("1", 0, 0), None)
    else:
        labels = pyarrow.chunked_array([labels]) if isinstance(labels, pyarrow.Array) else labels
        model.learn_many(pd.DataFrame([call_of("1", 0, 0)]), labels)
    assert model["CallWindows"].transform_one(call_of("1", 5, 0))["window.duration.unanswered"] == 2
    with pytest.raises(UserError, match="no model to save"):
        model["ProbabilisticLVQ"].save("never")


def test_debug_one_gives_the_codebooks_reasons():
    windows, codebook = CallWindows(), ProbabilisticLVQ()
    assert "both classes" in codebook.debug_one({})
    for minute in range(45):
        for call, fraud in ((call_of("1", 2 * minute, 0), True), (call_of("2", 2 * minute, 45), False)):
            windows.learn_one(call, None)
            codebook.learn_one(windows.transform_one(call), fraud)
    call = call_of("1", 90, 0)
    text = (windows | codebook).debug_one(call)
    assert f"Score {(windows | codebook).predict_proba_one(call)[True]:.3f}: nearest to fraud prototype" in text
    assert "46 attempts with no answer" in text


def test_debug_one_names_a_lines_roles(counts):
    roles = CallRoles()
    assert roles.debug_one(counts[0][0]) == "There are no roles yet"
    for x, _ in counts[::8]:
        roles.learn_one(x, None)
    told = [(x, line) for x, _ in counts[::100] for line in roles.debug_one(x).splitlines() if "sampled rows" in line]
    assert told
    assert all(roles.transform_one(x)[line.partition(":")[0]] > 0.5 for x, line in told)


def test_debug_one_gives_an_intruders_reasons_and_changes_nothing():
    model = IntruderLVQ(region="GB")
    assert model.debug_one(call_of("1", 0, 60) | {"peer": "02079460000"}) == "No high-cost calls in the last 24 hours"
    for minute in range(5):
        model.learn_one(call_of("1", minute, 900), None)
    call = call_of("1", 5, 900)
    text = model.debug_one(call)
    assert text.startswith("6 calls to Somalia")
    assert f"Chance of an intruder {model.predict_proba_one(call)[True]:.3f}" in text
    assert "expected of its owner" in text
    assert model.debug_one(call_of("1", 6, 900)).startswith("6 calls")


@pytest.mark.parametrize("label", [None, True, False])
def test_a_first_raid_hides_no_second_unless_it_was_called_normal(label):
    night = 1_767_571_200 + 2 * 3600
    model = IntruderLVQ(region="GB")
    for day in range(-10, 0):
        model.learn_one(
            {"subscriber": "201", "peer": "02079460999", "start": night + day * 86400, "duration": 60}, None
        )
    first, second = (
        [
            {"subscriber": "201", "peer": f"002526{day}500000{i}", "start": at + 200 * i, "duration": 900}
            for i in range(9)
        ]
        for day, at in ((1, night), (2, night + 3 * 86400))
    )
    for call in first:
        model.learn_one(call, label)
    model = pickle.loads(pickle.dumps(model))
    for call in second[:4]:
        model.learn_one(call, None)
    assert (model.predict_proba_one(second[4])[True] > 0.5) == (label is not False)
    assert model.debug_one(second[4]).startswith("5 calls to Somalia")
