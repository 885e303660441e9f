import numpy as np
import pytest

from dialwatch_core.calls import Texts, pack_peers
from dialwatch_core.numbers.plan import NumberPlan
from dialwatch_core.numbers.spelling import normalise_peers
from dialwatch_core.windows.locality import FIRST_LIST, FOREIGN, HOME, Locality, destination
from dialwatch_core.windows.shape import Shape

FRANCE = 233  # the subscriber's own country, which a region overrules


def classes(peers, region, **settings):
    locality = Locality.of(Shape(region=region, **settings))
    packed = pack_peers(*normalise_peers(NumberPlan.of(region), Texts.of(peers)))
    return [destination(locality, np.uint64(peer), FRANCE) for peer in packed]


@pytest.mark.parametrize(
    ("region", "home", "foreign"),
    [
        ("GB", ["201", "02079460123", "+447700900123"], ["+33123456789", "252612345678", "7779991234567890"]),
        ("US", ["2025550123", "+18002345678", "+15555550123"], ["18765230123", "4165550123", "9011447700900001"]),
        ("CA", ["4165550123", "+18002345678"], ["2025550123"]),
        ("AU", ["000", "0491570156"], ["0011442079460123"]),
        (None, ["0123456789", "+33123456789"], ["+447700900123", "011447700900001"]),
    ],
)
def test_home_is_the_regions_country(region, home, foreign):
    assert classes(home + foreign, region) == [HOME] * len(home) + [FOREIGN] * len(foreign)


@pytest.mark.parametrize(
    ("region", "entries", "peers"),
    [
        ("GB", ["0909", "+44909", "0044909", "44909"], ["09098790123", "+449098790123"]),
        ("GB", ["118"], ["118118"]),
        ("US", ["1900", "900"], ["19002345678", "+19002345678"]),
        ("US", ["011252", "+252"], ["9011252612345678"]),
        ("IT", ["899"], ["899123456"]),
    ],
)
def test_any_spelling_of_an_entry_matches_any_spelling_of_a_number(region, entries, peers):
    for entry in entries:
        assert classes([*peers, "201"], region, prefix_lists={"odd": (entry,)}) == [FIRST_LIST] * len(peers) + [HOME]


def test_home_prefixes_add_to_the_region():
    assert classes(["+35312345678", "02079460123"], "GB", home_prefixes=("00353",)) == [HOME, HOME]
