"""How the processes that stay up write their logs."""

import logging
import sys

import structlog


def log_as_json(level: int = logging.INFO, **fields: object) -> None:
    """One JSON object a line on standard error, librdkafka's notes included. Each has these fields."""
    stamps = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        lambda _logger, _method, event: event | fields,
    ]
    handler = logging.StreamHandler(sys.stderr)
    formatter = structlog.stdlib.ProcessorFormatter
    handler.setFormatter(formatter(structlog.processors.JSONRenderer(), foreign_pre_chain=stamps))  # type: ignore[arg-type]
    logging.basicConfig(level=level, handlers=[handler], force=True)
    structlog.configure([*stamps, formatter.wrap_for_formatter], logger_factory=structlog.stdlib.LoggerFactory())  # type: ignore[list-item]
