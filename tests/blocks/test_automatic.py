"""Which crossings become blocks."""

from dialwatch.blocks.automatic import Blocker
from dialwatch.settings.acting import ActionSettings
from dialwatch.storage.blocks import Release
from dialwatch_core.calls import DAY, HOUR
from dialwatch_core.incidents.incident import Crossing
from dialwatch_core.windows.windows import subscriber_key

T = 20_000 * DAY


def outcome(blocker, line, at_ms=T, **more):
    return blocker.block(Crossing(line, at_ms, f"{line}{more}", 30.0, **more), at_ms)[0]


def test_lines_accounts_and_profiles_share_one_cap_and_each_is_blocked_once():
    blocker = Blocker(ActionSettings(block_over=20, block_account_over=20, blocks_an_hour=3))
    assert [outcome(blocker, "201", account="firm"), outcome(blocker, "202", account="firm")] == ["made", "needless"]
    assert [outcome(blocker, "201"), outcome(blocker, "201", reason="over line_day")] == ["made", "needless"]
    assert [outcome(blocker, line, reason="over line_day") for line in ("203", "204")] == ["made", "capped"]
    assert outcome(blocker, "204", T + HOUR) == outcome(blocker, "201", T + DAY) == "made"


def test_only_a_profile_blocks_with_no_limit_set_and_report_only_holds_for_it():
    blocker = Blocker(ActionSettings(block_over=20, report_only=True))
    assert outcome(blocker, "201", account="firm") == "needless"
    assert outcome(blocker, "201", account="firm", reason="over account_day") == "reported"


def test_an_accounts_block_is_lifted_by_a_verdict_on_its_alert_or_by_its_own_allowance():
    blocker = Blocker(ActionSettings(block_account_over=20))
    outcome(blocker, "201", account="firm")
    releases = [("201", "allowed"), ("202", "verdict"), ("firm", "allowed"), ("201", "verdict")]
    assert [len(blocker.release(Release(subscriber_key(name), cause))) for name, cause in releases] == [0, 0, 1, 1]
