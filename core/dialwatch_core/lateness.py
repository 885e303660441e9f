"""How an alert says that the calls behind it came late."""

from dialwatch_core.calls import DAY, HOUR, MINUTE

LATE_MS = 6 * HOUR  # or a quarter of a window that is shorter than a day


def remark(late_ms: int) -> str:
    """For the end of an alert's summary. `late_ms` is 0 for calls on time."""
    if not late_ms:
        return ""
    if late_ms >= 3 * DAY:
        span = f"{round(late_ms / DAY)} days"
    elif late_ms >= 2 * HOUR:
        span = f"{round(late_ms / HOUR)} hours"
    else:
        span = f"{round(late_ms / MINUTE)} minutes"
    return f" (reported {span} late)"
