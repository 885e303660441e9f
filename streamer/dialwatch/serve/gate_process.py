"""Running the front and its gate: in a process of its own, so that no post or page can hold their interpreter.

That process follows the blocks, the policy and the prices for itself. It ends when its standard input closes, which
it does even if `serve` is killed.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading

from dialwatch.cases.policies import Policies
from dialwatch.errors import UserError
from dialwatch.logs import log_as_json
from dialwatch.serve import updates
from dialwatch.serve.context import Context
from dialwatch.serve.front import Front
from dialwatch.serve.jobs import started
from dialwatch.serve.questions import Answerer


def keep(
    context: Context, patience_seconds: float, listener: socket.socket, channel: socket.socket, stop: threading.Event
) -> None:
    """A job. Until it listens, a switch's connection is refused at once, and the call goes through."""
    context.gate.warm()
    context.wait_until_loaded(patience_seconds)
    if not context.faults:
        Front(listener, channel, Answerer(context.settings, context.gate)).run(stop)


def keep_apart(
    context: Context, patience_seconds: float, listener: socket.socket, channel: socket.socket, stop: threading.Event
) -> None:
    descriptors = (listener.fileno(), channel.fileno())
    command = [sys.executable, "-P", "-m", __name__, *map(str, descriptors)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=descriptors) as child:
        assert child.stdin
        pickle.dump((context.settings, patience_seconds), child.stdin)
        child.stdin.flush()
        while not stop.wait(0.1):
            if child.poll() is not None and not context.stop.wait(1):
                raise UserError(f"the gate's process has ended, with status {child.returncode}")


def favour_requests() -> None:
    gc.collect()
    gc.freeze()  # or each full collection would walk numba's many objects, while a request waits
    sys.setswitchinterval(0.0005)  # how long it may wait for a background job to let go of the interpreter


def _end_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    listener, channel = (socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])
    settings, patience_seconds = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    log_as_json()
    context = Context.of(settings)
    jobs = updates.jobs_of_the_gate(context, settings.tariff(), Policies(settings, context.cluster))
    with started({f"gate.{name}": job for name, job in jobs.items()}):
        context.gate.warm()
        favour_requests()
        keep(context, patience_seconds, listener, channel, context.stop)


if __name__ == "__main__":
    main()
