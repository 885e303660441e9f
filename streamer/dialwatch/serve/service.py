"""The life of `serve`: load what the gate needs, start the background jobs, and answer HTTP until told to stop."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import structlog

from dialwatch.cases.casework import Casework
from dialwatch.cases.group import Group
from dialwatch.cases.policies import Policies
from dialwatch.notify.customers import Customer
from dialwatch.notify.notifier import Notifier
from dialwatch.notify.receivers import senders_for
from dialwatch.serve import front, gate_process, listening, updates
from dialwatch.serve.api.routes import add_api
from dialwatch.serve.app import make_app
from dialwatch.serve.calls import Checker, Courier
from dialwatch.serve.context import Context
from dialwatch.serve.jobs import Job, started
from dialwatch.serve.page.access import Access
from dialwatch.serve.page.routes import add_page
from dialwatch.serve.page.site import Site
from dialwatch.settings import Settings

LOADING_SECONDS = 5.0  # that the first request waits at most for Kafka
NICER_BY = 5  # than the gate, which then gets a busy processor first
FINISHING_SECONDS = 2.0  # between looks for actions on cases that were left unfinished

log = structlog.get_logger()


def jobs_of(context: Context, group: Group, policies: Policies) -> dict[str, Job]:
    """The background jobs, by the name that the log and the metrics give them."""
    jobs: dict[str, Job] = {
        "accounts": partial(updates.complete_accounts, context),
        "tidying": partial(updates.look_after_blocks, context),
    }
    for name, receiver in context.settings.notify.items():
        count = context.metrics.counting_notifications(name)
        customer = Customer(name, policies) if receiver.customer else None
        for single, send in senders_for(name, receiver).items():
            jobs[f"notify.{single}"] = Notifier(context.cluster, group, single, receiver, send, count, customer).run
    return jobs


def serve(settings: Settings, stop: threading.Event) -> None:
    """Run until `stop` is set."""
    with running(Context.of(settings), stop, apart=True):
        gate_process.favour_requests()
        stop.wait()
    log.info("stopped")


@contextmanager
def running(
    context: Context, stop: threading.Event, access: Access | None = None, apart: bool = False
) -> Iterator[int]:
    """Serve in threads for as long as the block lasts, and set `stop` when it ends. Yields the port.

    The review page is there if somebody can sign in to it, by the settings or by `access`. With `apart`, the gate has a
    process of its own, where nothing else can hold the interpreter.
    """
    settings = context.settings
    context.stop = stop
    own_deck = settings.tariff()
    with ExitStack() as stack:
        listener = stack.enter_context(listening.bound(settings.serve.address))
        fronts_end, own_end = map(stack.enter_context, front.channel())
        keep = gate_process.keep_apart if apart else gate_process.keep
        gate: dict[str, Job] = {"gate": partial(keep, context, LOADING_SECONDS, listener, fronts_end)}
        stack.enter_context(started(gate, context.metrics.job_failures))
        if apart:
            os.nice(NICER_BY)  # on Linux, this thread and those that it starts from now on

        courier = Courier(context.cluster)
        group = Group(context.cluster, lambda: context.gate.table)
        policies = Policies(settings, context.cluster)
        jobs = jobs_of(context, group, policies)
        jobs |= updates.jobs_of_the_gate(context, own_deck, policies) | {"calls": courier.run}
        app = make_app(context, courier)
        site = Site(settings, Casework(group.table, group), access or Access(settings.serve), policies)
        add_api(app, site)
        has_page = bool(access or settings.serve.has_page)
        if has_page or settings.serve.tokens or settings.notify:
            jobs |= {"cases": group.follow_cases, "alerts": group.follow_alerts}
        if has_page or settings.serve.tokens:
            jobs |= {"replies": group.follow_replies, "actions": partial(_finish_actions, site.casework, group)}
        if has_page:
            add_page(app, site)
        else:
            log.info("there is no review page, since neither serve.users nor serve.proxy is set")
        if has_page and settings.serve.session_secret is None:
            log.warning(
                "a sign-in holds only on this server and until it restarts, since serve.session_secret is not set"
            )
        stack.enter_context(started(jobs, context.metrics.job_failures))
        Checker(context.cluster).check([b'{"subscriber": "1", "start": 1000000000, "duration": 1}'])
        context.wait_until_loaded(LOADING_SECONDS, also=courier.has_topics)

        # The back ends before the jobs do, since the last posts wait for them.
        stack.enter_context(listening.answering(app, own_end, stop, context.metrics.hear))
        while not context.metrics.has_heard.wait(0.02) and not stop.is_set():
            pass
        if context.faults:
            raise context.faults[0]
        host, port = listener.getsockname()[:2]
        log.info("serving", host=host, port=port)
        if settings.serve.switch_token is None:
            log.warning("no switch can call, since serve.switch_token is not set")
        yield port
    if context.faults:
        raise context.faults[0]


def _finish_actions(casework: Casework, group: Group, stop: threading.Event) -> None:
    while not stop.wait(FINISHING_SECONDS):
        if group.is_loaded:
            casework.finish(group.is_idle())
    casework.close()
