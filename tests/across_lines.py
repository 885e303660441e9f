"""Nine days of calls with frauds that no single line shows, for replay and the daemon alike."""

from dialwatch_core.calls import DAY, HOUR, MINUTE, SECOND

BEGAN = 20_000 * DAY
LINES = [f"+4420794600{i:02}" for i in range(40)]
FIRM = LINES[28:]
RING = "+25261234"
WANGIRI = "+2327612"
RAIDED = "+5351234"  # by an intruder on LINES[20], and called once by LINES[21]
ATTACK_MS = BEGAN + 5 * DAY + 2 * HOUR
RAID_MS = BEGAN + 6 * DAY + 2 * HOUR


def _call(line, start_ms, seconds, peer, direction="out"):
    account = {"account": "firm"} if line in FIRM else {}
    return {"subscriber": line, "start": start_ms, "duration": seconds, "peer": peer, "direction": direction, **account}


def records():
    """In order of end."""
    calls = []
    for i, line in enumerate(LINES):
        starts = range(BEGAN + i * 17 * MINUTE, BEGAN + 9 * DAY, 11 * HOUR)
        calls += [_call(line, start_ms, 60, f"+4416329600{i:02}") for start_ms in starts]
    for i, line in enumerate(LINES[:6]):
        calls.append(_call(line, BEGAN + 4 * DAY + i * 2 * HOUR, 300, f"{RING}{i * 1111:04}"))
    for i, line in enumerate(LINES[6:20]):
        calls.append(_call(line, BEGAN + 3 * DAY + i * MINUTE, 0, f"{WANGIRI}34{i % 3:02}", "in"))
    for i, line in enumerate(FIRM):
        for j in range(4):
            calls.append(_call(line, ATTACK_MS + (7 * i + 5 * j) * MINUTE, 200, f"+2162{(4 * i + j) * 104_729:07}"))
    calls.append(_call(LINES[21], RAID_MS - DAY, 300, f"{RAIDED}001"))
    calls += [_call(LINES[20], RAID_MS + i * 21 * MINUTE, 1200, f"{RAIDED}56{i % 2}") for i in range(8)]
    return sorted(calls, key=lambda call: call["start"] + call["duration"] * SECOND)
