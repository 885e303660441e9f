"""The life of `serve`: load what the gate needs, start the background jobs, and answer HTTP until told to stop."""

from __future__ import annotations

import gc
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import structlog
from confluent_kafka import KafkaException
from fastapi import FastAPI

from dialwatch.cases.casework import Casework
from dialwatch.cases.group import Group
from dialwatch.errors import UserError
from dialwatch.notify.forwarding import Forwarder
from dialwatch.notify.receivers import sender_for
from dialwatch.serve import following, listening
from dialwatch.serve.app import make_app
from dialwatch.serve.calls import Checker, Courier
from dialwatch.serve.context import Context, Job
from dialwatch.serve.page.access import Access
from dialwatch.serve.page.routes import add_page
from dialwatch.serve.page.site import Site
from dialwatch.serve.switch import with_quick_gate
from dialwatch.settings import Settings

LOADING_SECONDS = 5.0  # that the first request waits at most for Kafka
RETRY_SECONDS = 1.0
STOPPING_SECONDS = 5.0
FINISHING_SECONDS = 2.0  # between looks for actions on cases that were left unfinished

log = structlog.get_logger()


def jobs_of(context: Context, group: Group) -> dict[str, Job]:
    """The background jobs, by the name that the log and the metrics give them."""
    jobs: dict[str, Job] = {
        "blocks": partial(following.follow_blocks, context),
        "tidying": partial(following.look_after_blocks, context),
    }
    for name, receiver in context.settings.notify.items():
        count = context.metrics.counting_notifications(name)
        send = sender_for(name, receiver)
        jobs[f"notify.{name}"] = Forwarder(context.cluster, group, name, receiver.over, send, count).run
    return jobs


def serve(settings: Settings, stop: threading.Event) -> None:
    """Run until `stop` is set."""
    with running(Context.of(settings), stop):
        gc.collect()
        gc.freeze()  # or each full collection would walk numba's many objects, while a call waits
        sys.setswitchinterval(0.001)  # how long a request may wait for a background job to let go of the interpreter
        stop.wait()
    log.info("stopped")


@contextmanager
def running(context: Context, stop: threading.Event, access: Access | None = None) -> Iterator[int]:
    """Serve in threads for as long as the block lasts, and set `stop` when it ends. Yields the port.

    The review page is there if somebody can sign in to it, by the settings or by `access`.
    """
    settings = context.settings
    own_deck = settings.tariff()
    context.gate.use(own_deck)
    courier = Courier(context.cluster)
    has_prices = threading.Event()
    group = Group(context.cluster, lambda: context.gate.table)
    jobs = jobs_of(context, group)
    jobs["rates"] = partial(following.follow_rates, context, own_deck, has_prices)
    jobs["calls"] = courier.run
    app = make_app(context, courier)
    if access or settings.serve.has_page or settings.notify:
        jobs |= {"cases": group.follow_cases, "alerts": group.follow_alerts}
    if access or settings.serve.has_page:
        jobs |= _with_the_page(app, context, group, access or Access(settings.serve))
    else:
        log.info("there is no review page, since neither serve.users nor serve.proxy is set")
    with listening.bound(settings.serve.address) as listener, _started(jobs, context):
        context.gate.warm()
        Checker(context.cluster).check([b'{"subscriber": "1", "start": 1000000000, "duration": 1}'])

        # Until it listens, a switch's connection is refused at once, and the call goes through.
        deadline = time.monotonic() + LOADING_SECONDS
        while not (context.gate.table and has_prices.is_set() and courier.has_topics.is_set()):
            if stop.wait(0.02) or time.monotonic() > deadline:
                break
        # It ends before the jobs do, since the last posts wait for them.
        with listening.answering(with_quick_gate(app, context), listener, stop) as port:
            log.info("serving", host=listener.getsockname()[0], port=port)
            if settings.serve.switch_token is None:
                log.warning("no switch can call, since serve.switch_token is not set")
            yield port


def _with_the_page(app: FastAPI, context: Context, group: Group, access: Access) -> dict[str, Job]:
    """Add the page to the application, and return the jobs that it needs."""
    if context.settings.serve.session_secret is None:
        log.warning("a sign-in holds only on this server and until it restarts, since serve.session_secret is not set")
    casework = Casework(group.table, group)
    add_page(app, Site(context.settings, casework, access))

    def finish_actions(stop: threading.Event) -> None:
        while not stop.wait(FINISHING_SECONDS):
            if group.is_loaded:
                casework.finish(group.is_idle())
        casework.close()

    return {"replies": group.follow_replies, "actions": finish_actions}


@contextmanager
def _started(jobs: dict[str, Job], context: Context) -> Iterator[None]:
    stop = threading.Event()
    threads = [
        threading.Thread(target=_keep_running, args=(name, job, context, stop), name=name, daemon=True)
        for name, job in jobs.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + STOPPING_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _keep_running(name: str, job: Job, context: Context, stop: threading.Event) -> None:
    """One job's trouble must not stop the others. The same cause is logged once a minute."""
    failures = context.metrics.job_failures.labels(name)
    logged = ("", 0)
    while not stop.is_set():
        try:
            return job(stop)
        except KafkaException as error:
            cause = f"Kafka: {error.args[0].str()}"
        except UserError as error:
            cause = str(error)
        except Exception as error:  # its text may hold a number or a secret, so only its kind and place are told
            cause = _place_of(error)
        failures.inc()
        if (news := (cause, int(time.monotonic() // 60))) != logged:
            logged = news
            log.warning("a background job starts again", job=name, cause=cause)
        stop.wait(RETRY_SECONDS)


def _place_of(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
