"""A period as somebody gives it, on the page or to a command."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from dialwatch.errors import UserError
from dialwatch.records.times import LATEST, parse_time
from dialwatch_core.calls import SECOND

_HAS_A_TIME = re.compile(r":|\d{6}")


def period_of(since: str | None, until: str | None, zone: ZoneInfo, by_the_hour: bool = False) -> range:
    """In milliseconds. It ends before a time, but after a date."""
    since_ms = parse_time(since, zone.key) if since else 0
    until_ms = parse_time(until, zone.key) if until else LATEST
    if until and not _HAS_A_TIME.search(until):
        until_ms = round((datetime.fromtimestamp(until_ms / SECOND, zone) + timedelta(1)).timestamp() * SECOND)
    if since_ms >= until_ms:
        raise UserError("the period ends before it begins")
    for moment_ms, given in ((since_ms, since), (until_ms, until)) if by_the_hour else ():
        if given and datetime.fromtimestamp(moment_ms / SECOND, zone).strftime("%M%S") != "0000":
            raise UserError(f"totals are kept by the hour, so give a whole hour in {zone.key} and not {given!r}")
    return range(since_ms, until_ms)
