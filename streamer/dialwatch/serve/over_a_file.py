"""The review page and the API alone, with no Kafka and no routes for a switch."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from fastapi.responses import PlainTextResponse

from dialwatch.cases.casework import Casework
from dialwatch.cases.policies import Policies
from dialwatch.serve import listening
from dialwatch.serve.api.routes import add_api
from dialwatch.serve.app import bare_app
from dialwatch.serve.front import Front, channel
from dialwatch.serve.jobs import started
from dialwatch.serve.page.access import Access
from dialwatch.serve.page.routes import add_page
from dialwatch.serve.page.site import Site
from dialwatch.settings import Settings


@contextmanager
def running(
    settings: Settings, casework: Casework, user: str, listener: socket.socket, stop: threading.Event
) -> Iterator[str]:
    """Serve in a thread for as long as the block lasts. Yields the link that signs `user` in."""
    access = Access(settings.serve, user)
    site = Site(settings, casework, access, Policies(settings))
    app = bare_app()
    app.get("/healthz", include_in_schema=False)(lambda: PlainTextResponse("alive\n"))
    add_page(app, site)
    add_api(app, site)
    fronts_end, own_end = channel()
    with (
        fronts_end,
        own_end,
        closing(casework),
        listening.answering(app, own_end, stop),
        started({"front": lambda ended: Front(listener, fronts_end).run(ended)}),
    ):
        listener.listen()
        casework.finish(workers_are_idle=True, is_alone=True)
        yield listening.link_to(settings.serve.address, listener.getsockname()[1], access.link_token)
