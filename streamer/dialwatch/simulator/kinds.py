"""The kinds of subscriber. Each fraud has a blatant form, and a quiet one close to some honest habit.

Private lines and scam diallers are set near the medians of the 2020 Digital Sichuan data. The other figures
are assumptions.
"""

from dataclasses import dataclass, replace

from dialwatch.simulator.habits import AFTER_HOURS, ALL_HOURS, EVENING, OFFICE, SHIFT, Habit


@dataclass(frozen=True)
class Kind:
    """A line's everyday use, and a spell of one of `habits` on top of it."""

    habits: tuple[Habit, ...] = ()  # equally likely
    spell_days: tuple[float, float] = (30, 300)  # log-uniform
    established: float = 0.0  # share whose habit is older than the traffic and never ends
    fresh: float = 0.0  # share of lines first used when the spell begins
    dedicated: float = 0.0  # share of fresh lines with no everyday use
    office: bool = False  # the everyday use is a switchboard's, not a person's


PERSON = Habit()
SWITCHBOARD = Habit(
    calls_a_day=(15, 120), trunks=(2, 8), talk_s=(50, 140), unanswered=(0.08, 0.25), circle=(40, 400),
    strangers=(0.1, 0.4), redials=(0.05, 0.2), foreign=(0.003, 0.2), countries=(1, 8), rhythm=OFFICE,
)  # fmt: skip

# fmt: off
_RING_ROUND = Habit(
    calls_a_day=(15, 70), burst=(3, 12), pause_s=(15, 90), talk_s=(30, 120), unanswered=(0.2, 0.55),
    outgoing=(0.7, 0.96), strangers=(0.3, 0.85), redials=(0.05, 0.3),
)
_TRIP = Habit(
    calls_a_day=(5, 25), burst=(1.5, 4), talk_s=(40, 250), outgoing=(0.6, 0.93), circle=(2, 10),
    strangers=(0.1, 0.5), foreign=(0.6, 0.97),
)
_EMERGENCY = Habit(
    calls_a_day=(20, 80), burst=(2, 7), talk_s=(50, 300), outgoing=(0.5, 0.85), circle=(4, 20),
    strangers=(0.1, 0.4), foreign=(0.002, 0.5), rhythm=ALL_HOURS,
)
_BUSY_HOTLINE = Habit(
    calls_a_day=(20, 120), burst=(8, 40), pause_s=(5, 25), pause_sigma=(0.3, 0.9), talk_s=(60, 600),
    unanswered=(0.8, 0.97), outgoing=(0.97, 0.998), circle=(1, 4), redials=(0.6, 0.95),
)

_SALES = Habit(
    calls_a_day=(25, 120), burst=(4, 18), pause_s=(20, 100), pause_sigma=(0.6, 1.2), talk_s=(30, 100),
    unanswered=(0.25, 0.6), outgoing=(0.78, 0.97), circle=(30, 200), strangers=(0.45, 0.9),
    redials=(0.03, 0.15), rhythm=OFFICE,
)
_CAMPAIGN = replace(
    _SALES, calls_a_day=(70, 300), burst=(15, 60), pause_s=(6, 30), pause_sigma=(0.3, 0.8), trunks=(1, 4),
    unanswered=(0.45, 0.8), outgoing=(0.88, 0.99), strangers=(0.7, 0.96),
)
_EXPORT_SALES = replace(_SALES, foreign=(0.3, 0.9), countries=(2, 10), talk_s=(50, 220))
_DELIVERIES = Habit(
    calls_a_day=(20, 80), burst=(2, 8), pause_s=(120, 500), pause_sigma=(0.5, 1.0), talk_s=(14, 45),
    talk_sigma=(0.5, 1.0), unanswered=(0.15, 0.45), outgoing=(0.7, 0.95), circle=(2, 10),
    strangers=(0.65, 0.94), redials=(0.08, 0.3), rhythm=SHIFT,
)
_RELATIVES = Habit(
    calls_a_day=(2, 14), burst=(1.5, 4), talk_s=(180, 1300), talk_sigma=(0.6, 1.3), unanswered=(0.15, 0.55),
    outgoing=(0.6, 0.96), circle=(2, 10), strangers=(0.01, 0.12), foreign=(0.8, 0.99), rhythm=EVENING,
)
_OVERSEAS_PROJECT = Habit(
    calls_a_day=(8, 60), burst=(1.5, 5), trunks=(1, 5), talk_s=(120, 1100), talk_sigma=(0.6, 1.3),
    unanswered=(0.08, 0.35), outgoing=(0.6, 0.96), circle=(3, 30), foreign=(0.5, 0.97), countries=(1, 5),
    rhythm=ALL_HOURS,
)
_NIGHT_DESK = replace(SWITCHBOARD, calls_a_day=(10, 70), outgoing=(0.3, 0.85), rhythm=AFTER_HOURS)

_PUMPING = Habit(
    calls_a_day=(40, 250), burst=(5, 25), pause_s=(8, 70), pause_sigma=(0.3, 1.0), trunks=(1, 5),
    talk_s=(250, 1500), talk_sigma=(0.2, 0.9), unanswered=(0.04, 0.35), outgoing=(0.98, 0.999),
    circle=(2, 20), strangers=(0.02, 0.3), redials=(0.1, 0.5), foreign=(0.85, 0.995), countries=(1, 5),
    rhythm=ALL_HOURS,
)
_DRIP = replace(
    _PUMPING, calls_a_day=(6, 28), burst=(1.5, 4), pause_s=(30, 300), pause_sigma=(0.6, 1.3), trunks=(1, 1),
    talk_s=(150, 900), talk_sigma=(0.4, 1.1), foreign=(0.4, 0.99), rhythm=EVENING,
)
_NIGHT_RAID = replace(
    _PUMPING, calls_a_day=(80, 500), trunks=(3, 14), talk_s=(150, 900), unanswered=(0.15, 0.55),
    circle=(5, 60), countries=(2, 10), rhythm=AFTER_HOURS,
)
_RESALE = replace(
    _OVERSEAS_PROJECT, calls_a_day=(15, 80), talk_s=(90, 500), unanswered=(0.2, 0.5), outgoing=(0.98, 0.999),
    strangers=(0.25, 0.8), foreign=(0.8, 0.99), countries=(2, 8),
)
_FLASH = Habit(
    calls_a_day=(150, 900), burst=(25, 120), pause_s=(3, 15), pause_sigma=(0.15, 0.6), trunks=(1, 4),
    talk_s=(2, 10), talk_sigma=(0.5, 1.1), unanswered=(0.85, 0.98), outgoing=(0.88, 0.99),
    strangers=(0.95, 0.998), redials=(0.005, 0.05), foreign=(0.01, 0.9), rhythm=ALL_HOURS,
)
_SLOW_FLASH = replace(
    _FLASH, calls_a_day=(25, 120), burst=(4, 20), pause_s=(15, 120), pause_sigma=(0.5, 1.2), trunks=(1, 1),
    talk_s=(4, 25), unanswered=(0.65, 0.92), outgoing=(0.8, 0.97), foreign=(0.002, 0.2), rhythm=EVENING,
)
_GATEWAY = Habit(
    calls_a_day=(50, 220), burst=(2, 8), pause_s=(20, 150), talk_s=(70, 220), unanswered=(0.25, 0.55),
    outgoing=(0.97, 0.998), circle=(50, 400), strangers=(0.7, 0.96), redials=(0.05, 0.25),
    foreign=(0.0002, 0.003), rhythm=ALL_HOURS,
)
_DISGUISED_GATEWAY = replace(
    _GATEWAY, calls_a_day=(15, 60), burst=(1.3, 4), outgoing=(0.75, 0.95), circle=(5, 40),
    strangers=(0.5, 0.88), rhythm=PERSON.rhythm,
)
_ROBOCALLS = replace(
    _CAMPAIGN, calls_a_day=(100, 500), talk_s=(8, 35), pause_s=(4, 25), pause_sigma=(0.2, 0.7),
    outgoing=(0.95, 0.997), strangers=(0.9, 0.995), redials=(0.005, 0.06), rhythm=SHIFT,
)
_COLD_CALLS = replace(
    _SALES, calls_a_day=(20, 90), talk_s=(25, 65), talk_sigma=(1.2, 1.8), outgoing=(0.92, 0.99),
    strangers=(0.7, 0.97), rhythm=SHIFT,
)
# fmt: on

ORDINARY = {
    "personal": Kind(),
    "new_line": Kind((replace(_RING_ROUND, calls_a_day=(4, 30)),), (0.3, 3), fresh=1),
    "new_habit": Kind((_RING_ROUND, _TRIP, _EMERGENCY, _BUSY_HOTLINE), (0.3, 6)),
}
ORDINARY_MIX = {"personal": 0.88, "new_line": 0.04, "new_habit": 0.08}

LOOKALIKES = {
    "sales_desk": Kind((_SALES, _CAMPAIGN, _EXPORT_SALES), established=0.45, fresh=0.25, dedicated=0.6),
    "courier": Kind((_DELIVERIES, replace(_DELIVERIES, rhythm=EVENING)), established=0.45, fresh=0.2, dedicated=0.5),
    "family_abroad": Kind((_RELATIVES, replace(_RELATIVES, rhythm=ALL_HOURS)), established=0.45, fresh=0.15),
    "office_pbx": Kind((_OVERSEAS_PROJECT, _NIGHT_DESK, _CAMPAIGN), established=0.45, fresh=0.05, office=True),
}

FRAUDS = {
    "revenue_share": Kind((_PUMPING, _DRIP), (0.3, 4), fresh=0.35, dedicated=0.7),
    "hacked_pbx": Kind((_NIGHT_RAID, _RESALE), (0.3, 4), office=True),
    "one_ring": Kind((_FLASH, _SLOW_FLASH), (0.2, 3), fresh=0.6, dedicated=0.8),
    "sim_box": Kind((_GATEWAY, _DISGUISED_GATEWAY), (2, 12), fresh=0.75, dedicated=0.7),
    "scam_dialler": Kind((_ROBOCALLS, _COLD_CALLS), (2, 10), fresh=0.6, dedicated=0.7),
}

KINDS = ORDINARY | LOOKALIKES | FRAUDS
