"""The simulated trunks. Only `development` may be used to tune a detector; the others are for reporting."""

from dataclasses import dataclass

from dialwatch.simulator.habits import ALL_HOURS, EVENING, WAKING, Rhythm
from dialwatch.simulator.toll.destinations import AMERICA, BRITAIN, GERMANY, Home
from dialwatch.simulator.toll.variants import Between

BUSINESS_DAY = Rhythm({3: 0.04, 7: 0.15, 9: 0.9, 11: 1, 15: 1, 18: 0.4, 22: 0.1}, weekend=0.3)


@dataclass(frozen=True)
class TrunkVariant:
    home: Home
    rhythm: Rhythm
    countries: tuple[int, int, int]  # how many cheap, middling and high-cost ones it calls
    markup: float  # on the retail prices of `destinations`
    increments: tuple[int, int]  # the least seconds that are billed, and the step
    to_the_minute: bool  # whether records drop the seconds of a call's start
    talk_s: Between = (50, 200)  # a country's median call
    unanswered: Between = (0.35, 0.65)  # of a country's calls
    daily_sigma: float = 0.15  # of the logarithm of a country's calls, from day to day
    callers: float = 2.0  # caller ids behind the trunk, for each honest call of a day
    withheld: float = 0.01  # the share of calls with no caller id
    gateways: float = 0.0  # the share that show one of three numbers of the customer's own
    heavy_callers: int = 6
    hot_numbers: int = 5
    moves: int = 1  # how often one route comes and another goes
    move_hours: Between = (2, 12)
    new_routes: float = 1.0  # the share of the routes that come which the trunk did not carry at all
    flood: float = 0.0  # the share of all calls
    flood_rhythm: Rhythm = ALL_HOURS
    # The frauds.
    spent: Between = (400, 800)  # by one caller id in a day
    spender_is_known: bool = False  # whether that caller id has an honest past
    pumped_calls: Between = (350, 550)
    pumping_hours: Between = (3, 10)
    pumping_ids: int = 1
    rise_days: Between = (2, 3)
    rise_power: float = 1.0  # above 1, the rise begins gently
    raid_hours: Between = (2, 5)
    raid_ids: int = 5
    familiar_targets: bool = False  # whether the spender and the raid call countries that the trunk carries


TRUNKS = {
    # A small carrier's overflow, half of it a flood.
    "development": TrunkVariant(
        BRITAIN, WAKING, countries=(4, 5, 2), markup=0.6, increments=(1, 1), to_the_minute=True, flood=0.5
    ),
    # Offices' calls to the whole world, on routes that change at a stroke. Each call of a fraud may show another id.
    "transit": TrunkVariant(
        AMERICA,
        BUSINESS_DAY,
        countries=(14, 16, 8),
        markup=0.4,
        increments=(30, 6),
        to_the_minute=False,
        talk_s=(40, 140),
        unanswered=(0.2, 0.5),
        daily_sigma=0.25,
        callers=0.5,
        gateways=0.25,
        heavy_callers=20,
        hot_numbers=12,
        moves=3,
        move_hours=(0.05, 1),
        new_routes=0.4,
        spender_is_known=True,
        pumping_hours=(10, 20),
        pumping_ids=1000,
        rise_days=(3, 5),
        rise_power=2.0,
        raid_hours=(1, 2),
        raid_ids=1000,
    ),
    # Long evening calls to high-cost countries, among which the frauds hide. The flood keeps office hours.
    "calling_cards": TrunkVariant(
        GERMANY,
        EVENING,
        countries=(1, 6, 7),
        markup=0.5,
        increments=(60, 60),
        to_the_minute=True,
        talk_s=(150, 420),
        unanswered=(0.5, 0.75),
        daily_sigma=0.2,
        callers=1.0,
        withheld=0.15,
        heavy_callers=10,
        hot_numbers=2,
        moves=2,
        move_hours=(24, 60),
        new_routes=0.5,
        flood=0.25,
        flood_rhythm=BUSINESS_DAY,
        spent=(300, 600),
        pumped_calls=(200, 400),
        pumping_hours=(1, 3),
        pumping_ids=20,
        rise_days=(1, 2),
        raid_hours=(5, 10),
        raid_ids=30,
        familiar_targets=True,
    ),
}
