"""How fast the gate answers, and how soon it refuses a line whose money has crossed the limit."""

import asyncio
import json
import multiprocessing
import os
import socket
import time
import uuid
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

from dialwatch.blocks.table import write
from dialwatch.kafka import topics
from dialwatch.kafka.cluster import Cluster
from dialwatch.kafka.policies import PolicyTopic
from dialwatch.records.policies import policy_from
from dialwatch.records.times import now_ms
from dialwatch.serve.front import allow_many_files
from dialwatch.settings import settings_from
from dialwatch.storage.blocks import Block
from dialwatch_core.calls import DAY
from dialwatch_core.policy.policy import Policy
from tools.broker import Broker
from tools.chaos.processes import Process, until

BLOCKS = 100_000
ENTRIES = 100_000
POLICY_ROUNDS = 3
POLICY_REQUESTS = 3000
REQUESTS_PER_SECOND = 500
SECONDS = 20
RAIDS = 100  # of each kind
RAID_CALLS = 6
SECONDS_BETWEEN_RAIDS = 0.2
PRICE_A_SECOND = 1.0
BLOCK_OVER = 30.0
POSTERS = 200
CALLS_A_POST = 1000
SILENT_CONNECTIONS = 1050
TOKEN = "benchmark"
PRICED = "+25261{:07}"


class Switch:
    """One connection that is kept open. Python's own HTTP client would take longer than the gate does."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=30)

    def close(self) -> None:
        self._socket.close()

    def _ask(self, method: str, route: str, body: bytes = b"") -> Any:
        headers = f"Host: gate\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
        self._socket.sendall(f"{method} {route} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        answer = b""
        while not answer.endswith(b"}"):  # every answer is one flat JSON object
            if not (more := self._socket.recv(4096)):
                raise RuntimeError(f"{route} closed the connection")
            answer += more
        if not answer.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(f"{route} answered {answer!r}")
        return json.loads(answer.partition(b"\r\n\r\n")[2])

    def allows(self, line: str, peer: str = PRICED.format(0), account: str = "") -> bool:
        query = urlencode({"subscriber": line, "peer": peer, "account": account})
        return self._ask("GET", f"/v1/gate?{query}")["allow"]

    def post(self, calls: list[dict[str, Any]]) -> None:
        self._ask("POST", "/v1/calls", json.dumps(calls).encode())


def _line(number: int) -> str:
    return f"+4420{number:08}"


def _percentiles(waits_seconds: list[float]) -> dict[str, float]:
    p50, p99 = (1000 * np.percentile(waits_seconds, [50, 99])).tolist()
    return {"count": len(waits_seconds), "p50_ms": p50, "p99_ms": p99}


def _answer_times(switch: Switch) -> dict[str, float]:
    """The clock starts when a request is due, so a stall counts against every request that it holds up."""
    lines = np.random.default_rng(0).integers(2 * BLOCKS, size=REQUESTS_PER_SECOND * SECONDS).tolist()
    waits = []
    began = time.monotonic()
    for place, line in enumerate(lines):
        due = began + place / REQUESTS_PER_SECOND
        time.sleep(max(due - time.monotonic(), 0))
        if switch.allows(_line(line)) != (line >= BLOCKS):
            raise RuntimeError("the gate gave a wrong answer")
        waits.append(time.monotonic() - due)
    return _percentiles(waits)


def _policy_cost(cluster: Cluster, switch: Switch) -> dict[str, float]:
    """The median round trip in microseconds, under policies that take turns. Every line has every rule, and is new."""
    shop = {"destinations": ["FR"], "hours": "00:00-24:00", "calls_a_minute": 10, "action": "block"}
    entries = {"none": {}, "one_entry": {"*": "shop"}, "all_entries": {f"A{n}": "shop" for n in range(ENTRIES)}}
    topic = PolicyTopic(cluster)
    waits: dict[str, list[float]] = {name: [] for name in entries}
    lines = count(5 * BLOCKS)
    for name, accounts in POLICY_ROUNDS * list(entries.items()):
        tables = {"profiles": {"shop": shop, name: shop | {"destinations": []}}, "accounts": accounts}
        tables["lines"] = {name: name}  # by which to tell that it is live
        topic.publish(policy_from(tables, cluster.settings.dialect), "benchmark", "", topic.number)
        until(lambda: not switch.allows(name), "the policy")  # noqa: B023
        if not accounts:
            topic.publish(Policy(), "benchmark", "", topic.number)
            until(lambda: switch.allows(name), "no policy")  # noqa: B023
        time.sleep(2)  # for the server's other process, which reads it too
        for line in islice(lines, POLICY_REQUESTS):
            peer = f"0033612{line % 10**6:06}" if line % 10 == 0 else f"02079{line % 10**6:06}"
            began = time.perf_counter()
            if not switch.allows(_line(line), peer, f"A{line * 7919 % ENTRIES}"):
                raise RuntimeError("the gate gave a wrong answer")
            waits[name].append(time.perf_counter() - began)
    return {name: 1e6 * float(np.median(its)) for name, its in waits.items()}


def _crowd(port: int) -> None:
    """Hold silent connections open, and post large batches without a break, until the process is ended."""
    allow_many_files()
    os.nice(5)  # it stands for other machines
    call = {"start": time.time() - 100, "duration": 60, "peer": _line(0)}
    body = json.dumps([call | {"subscriber": _line(4 * BLOCKS + n)} for n in range(CALLS_A_POST)]).encode()
    head = f"POST /v1/calls HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}\r\n\r\n"

    async def post() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while True:
            writer.write(head.encode() + body)
            await reader.readuntil(b"}")

    async def post_together() -> None:
        await asyncio.gather(*(post() for _ in range(POSTERS)))

    with ExitStack() as stack:
        for _ in range(SILENT_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        asyncio.run(post_together())


def _answer_times_in_a_crowd(server: Process, switch: Switch) -> dict[str, float]:
    crowd = multiprocessing.get_context("spawn").Process(target=_crowd, args=(server.port,))
    before = server.metric("dialwatch_posted_calls_total")
    crowd.start()
    try:
        until(lambda: server.metric("dialwatch_posted_calls_total") > before, "the first post")
        before = server.metric("dialwatch_posted_calls_total")
        times = _answer_times(switch)
        posted = server.metric("dialwatch_posted_calls_total") - before
        resident = server.metric("process_resident_memory_bytes")
        return {**times, "posted_per_second": posted / SECONDS, "resident_mb": resident / 1e6}
    finally:
        crowd.kill()
        crowd.join()


def _refusal_times(switch: Switch, first_line: int, accruing: bool) -> dict[str, float]:
    """A raid crosses the limit either with the ends of its calls, or in silence while they are up."""
    seconds_to_cross = BLOCK_OVER / (RAID_CALLS * PRICE_A_SECOND)
    crossing_at: dict[str, float] = {}
    waits: list[float] = []
    began = time.time()
    while len(waits) < RAIDS:
        now = time.time()
        if now > began + RAIDS * SECONDS_BETWEEN_RAIDS + 60:
            raise RuntimeError(f"{RAIDS - len(waits)} raids were never refused")
        raids = len(waits) + len(crossing_at)
        if raids < RAIDS and now >= began + raids * SECONDS_BETWEEN_RAIDS:
            line = _line(first_line + raids)
            when = {"event": "answer", "start": now} if accruing else {"start": now - 600, "duration": 600}
            peers = [PRICED.format(10_000 * raids + call) for call in range(RAID_CALLS)]
            switch.post([{"subscriber": line, "peer": peer, "id": uuid.uuid4().hex, **when} for peer in peers])
            crossing_at[line] = now + accruing * seconds_to_cross
        for line in [line for line, at in crossing_at.items() if at <= now and not switch.allows(line)]:
            waits.append(time.time() - crossing_at.pop(line))
        time.sleep(0.02)
    return _percentiles(waits)


def measure(broker: Broker, folder: Path) -> dict[str, Any]:
    deck = folder / "gate-deck.csv"
    deck.write_text(f"prefix,rate,increment\n44,0.01,1/1\n252,{60 * PRICE_A_SECOND},1/1\n")
    settings = {
        "brokers": broker.bootstrap,
        "group": "gate",
        "topics": {name: f"gate.{name}" for name in ("calls", "labels", "alerts", "dead_letters")},
        "region": "GB",
        "rates": str(deck),
        "price_scale": 100 * PRICE_A_SECOND,
        "actions": {"block_over": BLOCK_OVER, "blocks_an_hour": 2 * RAIDS},
        "serve": {"address": "127.0.0.1:0", "switch_token": TOKEN},
    }
    cluster = Cluster(settings_from(settings))
    topics.ensure(cluster, only=cluster.blocks)
    made_ms = now_ms()
    blocks = (Block(str(n), "line", _line(n), made_ms, made_ms + DAY, "benchmark") for n in range(BLOCKS))
    write(cluster, ((f"block/{block.id}", block) for block in blocks))
    with ExitStack() as stack:
        worker = Process(folder, settings)
        stack.callback(worker.stop)
        server = Process(folder, settings, subcommand="serve")
        stack.callback(server.stop)
        until(lambda: worker.ready and server.ready, "the worker and the gate", 300)
        switch = stack.enter_context(closing(Switch(server.port)))
        figures = {
            "answer": {"blocks": BLOCKS, "requests_per_second": REQUESTS_PER_SECOND, **_answer_times(switch)},
            "refusal_after_an_end": _refusal_times(switch, 2 * BLOCKS, accruing=False),
            "refusal_while_calls_are_up": _refusal_times(switch, 3 * BLOCKS, accruing=True),
        }
        worker.stop()  # which would take the processor from the rest, to read the posted calls
        figures["round_trip_us_by_policy"] = _policy_cost(cluster, switch)
        PolicyTopic(cluster).publish(Policy(), "benchmark", "", PolicyTopic(cluster).number)
        return figures | {"answer_in_a_crowd": _answer_times_in_a_crowd(server, switch)}
