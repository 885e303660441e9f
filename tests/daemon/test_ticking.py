"""When the wall's clock may lengthen calls in progress."""

from dialwatch.daemon.partition.feed import Ticker
from dialwatch.storage.schema import Feed
from dialwatch_core.calls import HOUR, MINUTE, SECOND

NOW = 1_800_000_000_000


def fed(moments_ms):
    ticker = Ticker(Feed())
    for at_ms in moments_ms:
        ticker.heard(at_ms, at_ms)
    return ticker


def test_a_burst_on_a_quiet_network_goes_on_for_hours():
    assert fed(range(NOW - 2 * SECOND, NOW, 10)).trusted_ms(NOW + 3 * HOUR) == NOW + 3 * HOUR


def test_a_busy_feed_that_falls_silent_is_dead_until_it_has_had_time_to_send_its_ends():
    ticker = fed(range(NOW - HOUR, NOW + 1, 500))
    assert ticker.trusted_ms(NOW + HOUR) == NOW + MINUTE
    ticker.heard(NOW + HOUR, NOW + HOUR)
    assert ticker.trusted_ms(NOW + HOUR + SECOND) is None
    assert ticker.trusted_ms(NOW + HOUR + MINUTE) == NOW + HOUR + MINUTE


def test_no_time_passes_in_a_backlog():
    ticker = Ticker(Feed())
    assert ticker.trusted_ms(NOW) is None
    ticker.heard(NOW, NOW - MINUTE)
    assert ticker.trusted_ms(NOW) is None
    ticker.reached_the_end()
    assert ticker.trusted_ms(NOW) == NOW
