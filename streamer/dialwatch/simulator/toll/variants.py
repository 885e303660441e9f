"""The simulated operators. Only `development` may be used to tune a detector; the others are for reporting."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dialwatch.simulator.toll.destinations import AMERICA, AUSTRALIA, BRITAIN, GERMANY, Home

# The least and the most of a quantity. Values between them are drawn evenly on a logarithmic scale.
Between = tuple[float, float]


@dataclass(frozen=True)
class Style:
    """How an operator's attackers work."""

    targets: tuple[str, ...]  # names of the destinations that pay them
    trunks: Between = (3, 20)  # calls at once in a raid
    raid_hours: Between = (2, 14)
    talk_s: Between = (400, 3000)  # a fraud's median call
    talk_sigma: Between = (0.03, 0.5)  # of the logarithm of its calls' lengths
    ranges: Between = (1, 3)  # blocks of numbers that one fraud calls
    range_digits: tuple[int, ...] = (2, 3)  # how many last digits vary within a block
    numbers: Between = (1, 12)  # in each block
    unallocated: float = 0.3  # share of blocks outside the country's ordinary numbers
    tested: float = 0.5  # share of raids that follow test calls
    camouflaged: float = 0.25  # share of frauds on a line that calls abroad anyway
    same_numbers: float = 0.4  # share of repeat raids on the first's numbers; half the rest keep its destination
    slow_days: Between = (7, 21)
    slow_talk_s: Between = (300, 1500)  # the median call of a low and slow fraud
    resold_a_day: Between = (4, 20)  # calls
    resold_countries: Between = (1, 5)
    pumped_a_day: Between = (3, 20)  # calls
    pumped_talk_s: Between = (600, 3000)


@dataclass(frozen=True)
class Costless:
    """The pace of the frauds that cost nothing, and of the businesses that look like them."""

    robocalls_an_hour: Between = (300, 4000)
    robocall_hours: Between = (1, 6)  # a day
    robocall_days: Between = (1, 3)
    robocall_talk_s: Between = (6, 20)  # this and the other lengths are medians
    robocalls_unanswered: Between = (0.4, 0.8)
    spoofed_ids: Between = (200, 20_000)  # in a robocaller's stock
    sim_box_calls_a_day: Between = (60, 300)
    sim_box_days: Between = (3, 14)
    sim_box_talk_s: Between = (60, 200)
    sim_boxes_by_day: float = 0.4  # the share that rest at night, to pass for people
    pumping_trunks: Between = (2, 15)
    pumping_hours: Between = (3, 10)  # a day
    pumping_days: Between = (1, 5)
    pumping_talk_s: Between = (240, 2400)
    pumped_numbers: Between = (2, 60)
    flood_hours: Between = (0.5, 6)
    home_flood_an_hour: Between = (100, 1200)
    centre_flood_an_hour: Between = (800, 5000)
    flood_talk_s: Between = (2, 12)
    # Honest businesses.
    dialled_a_day: Between = (400, 3000)
    honest_ids: Between = (3, 20)  # in a dialler's pool
    reminders_a_day: Between = (60, 700)
    received_a_day: Between = (250, 2000)
    meetings_a_day: Between = (1.5, 10)


@dataclass(frozen=True)
class Variant:
    home: Home
    style: Style
    costless: Costless = Costless()
    # Shares of the lines. The rest are households.
    extensions: float = 0.3
    switchboards: float = 0.04
    exporters: float = 0.008
    call_centres: float = 0.003
    call_shops: float = 0.0
    # Shares of the lines that become heavy callers in hard traffic.
    trunks: float = 0.001
    allowed: float = 0.003
    trunk_calls_a_day: Between = (800, 2500)
    trunk_mix: tuple[float, float, float] = (2, 4, 4)  # weights of cheap, middling and high-cost countries
    families: float = 0.08  # share of households with relatives abroad
    high_cost_families: float = 0.35  # share of those whose country is high-cost
    accounts: bool = True  # whether calls name their account
    markup: float = 1.0  # on foreign prices
    zones: tuple[float, ...] = ()  # the only foreign prices, if the deck has zones
    frauds: Mapping[str, float] = field(default_factory=dict)  # how common a kind is, where that is not 1
    events: Mapping[str, float] = field(default_factory=dict)  # the same for honest look-alikes


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


VARIANTS = {
    # A British operator with homes and offices.
    "development": Variant(
        BRITAIN,
        Style(
            _names(
                "Somalia, Cuba, Gambia, Sierra Leone, Guinea, Burundi, Maldives, Zimbabwe, Albania, "
                "Latvia, Latvia special services, Inmarsat"
            )
        ),
    ),
    # American hosted switchboards at wholesale prices. Raids are wide, of short calls to many numbers, and some
    # go to Caribbean countries that share the home country's code.
    "business": Variant(
        AMERICA,
        Style(
            _names(
                "Jamaica, Grenada, Antigua and Barbuda, Haiti, Cuba, Chad, Liberia, Seychelles, Iridium, "
                "Ascension Island, Azerbaijan, Austria special services"
            ),
            trunks=(6, 40),
            raid_hours=(0.7, 6),
            talk_s=(60, 700),
            ranges=(3, 10),
            range_digits=(3, 4),
            numbers=(5, 60),
            tested=0.8,
            same_numbers=0.15,
            slow_days=(7, 14),
            slow_talk_s=(200, 900),
            resold_a_day=(10, 40),
            resold_countries=(3, 10),
            pumped_a_day=(8, 40),
            pumped_talk_s=(1200, 5400),
        ),
        # Robocalls are fast and brief, and pumping is spread over many numbers in calls of a few minutes.
        Costless(
            robocalls_an_hour=(1500, 12_000),
            robocall_hours=(0.5, 3),
            robocall_days=(1, 2),
            robocall_talk_s=(4, 14),
            robocalls_unanswered=(0.55, 0.88),
            spoofed_ids=(1000, 100_000),
            sim_box_calls_a_day=(120, 400),
            sim_box_days=(2, 8),
            sim_box_talk_s=(45, 140),
            pumping_trunks=(4, 25),
            pumping_hours=(2, 8),
            pumping_days=(1, 3),
            pumping_talk_s=(90, 900),
            pumped_numbers=(20, 600),
            flood_hours=(0.3, 4),
            home_flood_an_hour=(200, 2000),
            centre_flood_an_hour=(2000, 10_000),
            flood_talk_s=(2, 25),
            dialled_a_day=(800, 5000),
            honest_ids=(5, 60),
            reminders_a_day=(100, 1200),
            received_a_day=(400, 3000),
            meetings_a_day=(3, 20),
        ),
        extensions=0.65,
        switchboards=0.08,
        exporters=0.02,
        call_centres=0.008,
        trunks=0.0017,
        allowed=0.004,
        trunk_calls_a_day=(1500, 4000),
        trunk_mix=(5, 3, 2),
        markup=0.5,
        frauds={"account_attack": 2, "hijacked_forward": 1.5, "wangiri": 0.4, "home_premium": 0.4},
        events={"meeting_abroad": 2, "campaign_abroad": 2, "television_vote": 0.5},
    ),
    # A German consumer operator with no accounts. Many customers call the very countries that the frauds do.
    "diaspora": Variant(
        GERMANY,
        Style(
            _names(
                "Tunisia, Morocco, Algeria, Somalia, Eritrea, DR Congo, Serbia, Bosnia and Herzegovina, "
                "Moldova, Madagascar, Thuraya"
            ),
            trunks=(2, 6),
            raid_hours=(3, 24),
            talk_s=(600, 3500),
            unallocated=0.1,
            tested=0.2,
            camouflaged=0.6,
            same_numbers=0.7,
            slow_talk_s=(600, 2400),
            resold_a_day=(5, 25),
            resold_countries=(1, 2),
            pumped_a_day=(4, 30),
            pumped_talk_s=(300, 1500),
        ),
        # SIM boxes carry long family calls for weeks, and pumping holds a few numbers for an hour at a time.
        Costless(
            robocalls_an_hour=(200, 2000),
            robocall_hours=(2, 9),
            robocall_days=(1, 4),
            robocall_talk_s=(10, 30),
            robocalls_unanswered=(0.35, 0.7),
            spoofed_ids=(100, 5000),
            sim_box_calls_a_day=(50, 180),
            sim_box_days=(6, 20),
            sim_box_talk_s=(130, 350),
            sim_boxes_by_day=0.25,
            pumping_trunks=(1.5, 6),
            pumping_hours=(6, 20),
            pumping_talk_s=(1200, 5000),
            pumped_numbers=(1, 8),
            flood_hours=(1, 12),
            home_flood_an_hour=(60, 500),
            centre_flood_an_hour=(500, 3000),
            flood_talk_s=(1, 6),
            dialled_a_day=(300, 1800),
            honest_ids=(2, 8),
            reminders_a_day=(40, 300),
            received_a_day=(150, 1500),
            meetings_a_day=(1, 5),
        ),
        extensions=0.06,
        switchboards=0.015,
        exporters=0.002,
        call_centres=0.001,
        call_shops=0.003,
        trunk_calls_a_day=(600, 1800),
        trunk_mix=(1, 3, 6),
        families=0.3,
        high_cost_families=0.5,
        accounts=False,
        markup=1.4,
        frauds={"wangiri": 2, "ring": 1.5, "serial_raid": 1.5, "account_attack": 0.4, "pbx_raid": 0.6},
        events={"new_family": 2, "new_line": 2, "disaster": 2},
    ),
    # An Australian operator that prices by zone. Its attackers keep under plain limits: few calls at once, of
    # human lengths, to ordinary numbers at middling prices, for days.
    "cautious": Variant(
        AUSTRALIA,
        Style(
            _names(
                "Papua New Guinea, Samoa, Tonga, Solomon Islands, Vanuatu, Sri Lanka, Lithuania, Ukraine, "
                "Ghana, Afghanistan, Serbia"
            ),
            trunks=(1, 3),
            raid_hours=(8, 60),
            talk_s=(150, 900),
            talk_sigma=(0.5, 1.0),
            ranges=(2, 6),
            range_digits=(4,),
            numbers=(3, 30),
            unallocated=0.0,
            tested=0.3,
            camouflaged=0.4,
            same_numbers=0.25,
            slow_days=(14, 21),
            slow_talk_s=(200, 800),
            resold_a_day=(3, 10),
            resold_countries=(1, 3),
            pumped_a_day=(3, 10),
            pumped_talk_s=(400, 1500),
        ),
        # All keep near the pace of an honest business, and most SIM boxes keep a person's hours.
        Costless(
            robocalls_an_hour=(80, 500),
            robocall_hours=(4, 9),
            robocall_days=(2, 7),
            robocall_talk_s=(10, 35),
            robocalls_unanswered=(0.4, 0.7),
            spoofed_ids=(40, 1000),
            sim_box_calls_a_day=(30, 100),
            sim_box_days=(8, 21),
            sim_box_talk_s=(70, 220),
            sim_boxes_by_day=0.8,
            pumping_trunks=(1, 3),
            pumping_hours=(4, 12),
            pumping_days=(4, 12),
            pumping_talk_s=(300, 1500),
            pumped_numbers=(8, 100),
            flood_hours=(3, 16),
            home_flood_an_hour=(30, 200),
            centre_flood_an_hour=(300, 1200),
            flood_talk_s=(5, 30),
            dialled_a_day=(300, 2500),
            honest_ids=(3, 30),
        ),
        trunk_calls_a_day=(700, 1500),
        trunk_mix=(3, 4, 3),
        families=0.14,
        zones=(0.05, 0.3, 0.8, 1.8, 8.0),
        frauds={"trickle": 2, "office_hours": 2, "ring": 1.5},
        events={"holiday": 2, "holiday_forward": 2},
    ),
}
