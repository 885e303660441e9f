import random
import threading

import pytest

from dialwatch.daemon import rates
from dialwatch.daemon.metrics import WorkerMetrics
from dialwatch.errors import UserError
from dialwatch.kafka import rates as rates_topic
from dialwatch.kafka.cluster import Cluster
from dialwatch.settings import settings_from
from tools.chaos.processes import until


class Follower:
    """The part of a worker that follows the rates."""

    def __init__(self, site, stop, **settings):
        cluster = Cluster(settings_from(site.settings | settings))
        self.metrics = WorkerMetrics()
        self.rates = rates.RateFollower(cluster, self.metrics)
        threading.Thread(target=self.rates.watch, args=(stop,), daemon=True).start()

    @property
    def prices(self):
        return self.rates.tariff().prices.rows["rate"].tolist()

    @property
    def refused(self):
        return self.metrics.registry.get_sample_value("dialwatch_rate_decks_total", {"outcome": "refused"})


@pytest.fixture
def follow(site, monkeypatch):
    monkeypatch.setattr(rates, "WATCH_SECONDS", 0.1)
    stop = threading.Event()
    yield lambda **settings: Follower(site, stop, **settings)
    stop.set()


def deck(path, *prices):
    path.write_text("prefix,rate\n" + "".join(f"{2520000 + i},{price}\n" for i, price in enumerate(prices)))
    return path


def test_a_deck_reaches_every_worker_and_a_bad_one_changes_nothing(site, follow, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(rates_topic, "CHUNK_BYTES", 1000)
    file = deck(tmp_path / "own.csv", 1)
    owner = follow(rates=file)
    other = follow()
    assert owner.prices == other.prices == [1]

    deck(file, 2, 3)
    until(lambda: other.prices == [2, 3], "the changed file")
    deck(file, 4, "free of charge")
    until(lambda: owner.refused, "the bad file")
    assert "row 3" in cli("rates", file, *site.config, status=2).err
    assert owner.prices == other.prices == follow(rates=file).prices == [2, 3]

    rng = random.Random(0)
    many = [rng.randrange(10**6) for _ in range(1000)]
    assert "1,000 prefixes" in cli("rates", deck(tmp_path / "new.csv", *many), *site.config).out
    until(lambda: owner.prices == other.prices == many, "the published deck")
    assert follow(rates=deck(file, 2, 3)).prices == many  # a restart with the file unchanged

    live = rates_topic.RatesTopic(site.cluster).live()
    kept = {key for key, value in {m.key(): m.value() for m in site.messages("rates")}.items() if value}
    assert live.chunks > 1
    assert kept == {b"live", b"configured", *(f"chunk/{live.id}/{n}".encode() for n in range(live.chunks))}

    site.send("rates", [(f"chunk/{live.id}/1", None), ("chunk/cut-short/0", b"half")])
    assert follow().refused == 1
    assert other.prices == many
    cli("rates", "--remove", *site.config)
    until(lambda: other.prices == [], "relative prices")


def test_while_it_cannot_publish_a_worker_goes_by_its_own_file(site, follow, tmp_path):
    with pytest.raises(UserError, match="row 2"):
        follow(rates=deck(tmp_path / "bad.csv", -1))
    worker = follow(rates=deck(tmp_path / "own.csv", 1), create_topics=False)
    assert worker.prices == [1]
    deck(tmp_path / "own.csv", 2, 3)
    until(lambda: worker.prices == [2, 3], "the changed file")
    assert site.topic("rates") not in site.cluster.partition_counts()


def test_a_deck_in_another_currency_or_half_written_does_not_go_live(site, follow, cli, tmp_path):
    pounds = [(44, 0.01), (33, 0.02), (49, 0.02), (252, 0.65)]

    def write(name, rows, times=1, cut=None):
        text = "prefix,rate\n" + "".join(f"{prefix},{price * times}\n" for prefix, price in rows)
        (tmp_path / name).write_text(text[:cut])
        return tmp_path / name

    worker = follow(rates=write("own.csv", pounds))
    live = worker.prices
    for refused, (rows, times, cut) in enumerate([(pounds, 190, None), (pounds[:3], 1, None), (pounds, 1, -2)], 1):
        write("own.csv", rows, times, cut)
        until(lambda refused=refused: worker.refused == refused, "the refusal")
        assert worker.prices == live
    assert follow(rates=write("yen.csv", pounds, 190)).prices == live  # nor at a start
    assert "190 times" in cli("rates", tmp_path / "yen.csv", *site.config, status=2).err
    assert "cut short" in cli("rates", write("half.csv", pounds[:2]), *site.config, status=2).err

    write("own.csv", pounds, 2)
    until(lambda: max(worker.prices) == 1.3, "a rise in prices")
    cli("rates", tmp_path / "yen.csv", "--force", *site.config)
    until(lambda: max(worker.prices) > 100, "the forced deck")
