"""What a policy of 100,000 entries costs: to read, and for each call. `python -m tools.bench.policy` prints it.

Two engines take the same batches in turn, one of them under the policy, so a busy machine slows both alike. Only
decoding and the engine are timed. A worker also fetches and commits, so its share is smaller.
"""

import json
import random
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

from dialwatch.records.decks import read_deck
from dialwatch.records.dialect import Dialect
from dialwatch.records.messages import CallDecoder
from dialwatch.records.policies import parse_policy, policy_from, policy_text
from dialwatch.storage.policies import pack_policy, unpack_policy
from dialwatch.warmup import warm_worker
from dialwatch_core.engine import Engine
from dialwatch_core.incidents.criteria import Criteria
from dialwatch_core.model.model import Model
from dialwatch_core.network import LocalNetwork
from dialwatch_core.windows.shape import Shape
from tools.bench.load import ABROAD, REGION, Load, number, write_deck

ENTRIES = 100_000
PROFILES = 1000
BATCH = 5000
LINES_AN_ACCOUNT = 10


def large_policy(subscribers: int, dialect: Dialect) -> str:
    """Half of it is patterns. Every line has a profile, which checks each call in every way and permits nearly all."""
    rng = random.Random(0)
    rules = {"destinations": [f"+{country.prefix}" for country in ABROAD], "barred": ["premium", "CU"]}
    profiles = {
        f"p{n}": rules | {"hours": "00:01-24:00", "calls_a_minute": 10, "line_day": 500 + n, "account_day": 800 + n}
        for n in range(PROFILES)
    }
    names = [number(line) for line in rng.sample(range(subscribers), 3 * ENTRIES // 4)]
    lines = names[: ENTRIES // 2] + [
        rng.choice([f"*{one[5:]}", f"+44?{one[4:]}", f"{one}*"]) for one in names[ENTRIES // 2 :]
    ]
    accounts = [f"a{n}-*" for n in range(ENTRIES - len(lines))]
    entries = {
        title: {one: f"p{rng.randrange(PROFILES)}" for one in its}
        for title, its in (("lines", lines), ("accounts", accounts))
    }
    return policy_text(policy_from({"profiles": profiles, **entries}, dialect))


def measure(load: Load) -> dict[str, float]:
    warm_worker()
    dialect = Dialect(region=REGION)
    text = large_policy(load.subscribers, dialect)
    began = time.process_time()
    stored = pack_policy(parse_policy(text, dialect))
    read = time.process_time()
    policy = unpack_policy(stored, REGION, None).prepared()
    figures = {"read_seconds": read - began, "load_seconds": time.process_time() - read, "stored_bytes": len(stored)}

    with tempfile.TemporaryDirectory() as folder:
        tariff = read_deck(write_deck(Path(folder) / "deck.csv"), REGION, None)
    engines = [Engine(Model.blank(Shape(region=REGION)), Criteria(), lambda sample: None, tariff=tariff) for _ in "ab"]
    engines[1].policy = policy
    networks = [LocalNetwork(engine, lambda alert: None) for engine in engines]
    decoder = CallDecoder(dialect)
    seconds = [0.0, 0.0]
    messages = islice(load.messages(), load.calls)
    order = [0, 1]
    while batch := list(islice(messages, BATCH)):
        values = [f'{value[:-1]},"account":"a{int(key[5:]) // LINES_AN_ACCOUNT}-x"}}'.encode() for key, value in batch]
        order.reverse()
        for which in order:
            began = time.process_time()
            calls = decoder.decode(values, np.zeros(len(values), np.int64)).calls
            engines[which].feed(calls, networks[which].exchange)
            engines[which].drain()
            seconds[which] += time.process_time() - began
    without, under = (1e6 * one / load.calls for one in seconds)
    return figures | {"microseconds_without": without, "microseconds_with": under, "slowdown": under / without}


if __name__ == "__main__":
    measure(Load(calls=500_000, days=7))  # or one engine would pay for what is compiled at its first use
    print(json.dumps(measure(Load(calls=2_000_000, days=14))))
