"""The command line. Commands import what they need when they run, so that --help loads no numba."""

import atexit
import gc
import os
import sys
from collections.abc import Callable

import typer

from dialwatch.cli import (
    admin,
    analyst,
    backtest,
    block,
    cases,
    inspect,
    policy,
    produce,
    propose,
    replay,
    serve,
    service,
    simulate,
    train,
    verdicts,
)
from dialwatch.cli.screen import err, plain, show_compiling
from dialwatch.errors import UserError

app = typer.Typer(
    help="Streaming fraud detection for telephone operators.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Files": (inspect.inspect, replay.replay, train.train, backtest.backtest, propose.propose, simulate.simulate),
    "The daemon": (service.demo, service.run, serve.serve, serve.notify, produce.produce, service.check),
    "Analysts": (
        *(cases.cases, cases.calls, analyst.alerts, analyst.explain),
        *(verdicts.label, verdicts.allow, block.block, cases.report, analyst.roles),
    ),
    "Administrators": (
        policy.policy,
        admin.rates,
        service.settings,
        admin.forget,
        serve.password,
    ),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(admin.model, name="model", rich_help_panel="Administrators")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, and its idle threads spin
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would look through every installed package for them
    # Imports make over 100,000 objects that live to the end. Walking them, then or on exit, frees nothing.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if err.is_terminal:  # elsewhere, only a service's log and a demo tell of it
        show_compiling()
    try:
        return app(prog_name="dialwatch")
    except UserError as error:
        cause = str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        from confluent_kafka import KafkaException  # which a command on files never needs

        if not isinstance(error, KafkaException):
            raise
        cause = f"Kafka: {error.args[0].str()}"
    print(f"dialwatch: {plain(cause)}", file=sys.stderr)
    sys.exit(2)
