"""What the analyst's commands do about ranges."""

from typing import Any

from dialwatch.cli import screen
from dialwatch.errors import UserError

MOST_DIGITS = 15


def prefix_of(text: str, region: str | None) -> str:
    """A range as an analyst may type it, in E.164."""
    from dialwatch_core.numbers.prefixes import is_destination_or_within, spellings_of_prefix

    prefix = "".join(character for character in text if character not in " .-()")
    digits = prefix.removeprefix("+")
    if digits.isascii() and digits.isdigit() and len(digits) <= MOST_DIGITS:
        if region:
            prefix = spellings_of_prefix(region, prefix)[-1]
        elif not prefix.startswith("+"):
            prefix = "+" + prefix.removeprefix("00")
        if is_destination_or_within(prefix):
            return prefix
    raise UserError(
        f"{text!r} is not a range: give a country code and any further digits, such as +25261234. "
        "Under +1, give the area code too"
    )


def show(alerts: list[dict[str, Any]], total: int) -> None:
    screen.say(f"{total:,} open range alerts" + f"; the top {len(alerts)}" * (len(alerts) < total))
    for alert in alerts:
        head = f"{alert['range']}  an estimated {alert['at_risk']:,.2f} at risk  {alert['at']}  alert {alert['id']}"
        screen.say(head, style="bold")
        screen.say(f"    {alert['summary']}")
        show_lines(alert["lines"], alert.get("line_count", 0))


def show_lines(lines: list[str], count: int) -> None:
    """`count` is how many there are, of which these may be only the first."""
    screen.say(f"    {f'{len(lines):,} of its {count:,} ' * (count > len(lines))}lines: {', '.join(lines)}")
