from datetime import UTC, date, datetime

import openpyxl
import pytest

from dialwatch.errors import UserError
from dialwatch.records.decks import read_deck
from dialwatch.storage.decks import pack_deck, unpack_deck
from dialwatch_core.calls import Calls, Texts


@pytest.fixture
def read(tmp_path):
    def read(text, region=None):
        path = tmp_path / "rates.csv"
        path.write_text(text)
        return read_deck(path, region)

    return read


def rates(tariff):
    return {str(row["prefix"])[1:]: pytest.approx(row["rate"]) for row in tariff.prices.rows}


def cost(tariff, peer, seconds, day="2024-06-01"):
    start_ms = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() * 1000
    return tariff.costs(Calls.of(Texts.of(["201"]), start_ms, seconds * 1000, Texts.of([peer])))[0]


@pytest.mark.parametrize(
    "text",
    [
        "prefix,rate\n44,0.01\n2526,1.25\n",
        "\ufeffRATE , Prefix\r\n\r\n.01,+44\r\n1.25,002526\r\n,\r\n",
        "Code,Destination,Connect Cost,Included Seconds,Per Minute Cost,\n44,UK,0,0,0.01,\n2526,Somalia,0,0,1.25,\n",
        "44;United Kingdom;0,01\n2526;Somalia, mobile;1,25\n",
        "+44\t0.01\tUnited Kingdom\n+252 6\t1.25\tSomalia\n",
        "My rates\n44,0.01\n2526,1.25\n",
        "Wholesale rates,,\nValid from,2024-01-01,\n\nName,Dial Code,Rate (USD/min)\nUK,44,$0.01\nS,252-6,$1.25\n"
        "All prices exclude tax.,,\n",
        'Country Code;City Code;Price/Minute\n44;;0,01 €\n252;6;"0,90 € - 1,25 €"\n',
        "Country Code,Prefix,Old Rate,New Rate,Rate Change\n44,44,9,1E-02,down\n252,2526,9,1.250,down\n",
        "Country Code,Prefix,Rate\nGB,44,0.01\nSO,2526,1.25\n",
        "destination,pence per minute\n44,1\n2526,125\n",
        "Code,Rate (ct/min)\n44,1\n2526,125\n",
        "Code,rate_cents\n44,1\n2526,125\n",
        "Code,Price per 30 sec\n44,0.005\n2526,0.625\n",
        "Code,USD/min,Minimum Charge\n44,0.01,5\n2526,1.25,5\n",
        "Code,Rate,Status\n44,0.01,Deleted\n53,0,Blocked\n2526,1.25,\n",
        "Name,Code,Rate\n(text),,$\nUK,44,0.01\nS,2526,1.25\nNote:,valid for 30 days,\n",
        "Country Code,Prefix,Rate\n44,,0.01\n252,2526,1.25\n",
        "Country Code,Area Code,Rate\n44,,0.01\n252,06,1.25\n",
        "prefix,rate\n44.0,1p\n2526*,£1.25\nprefix,rate\n44,0.01\n",
    ],
)
def test_layouts(read, text):
    assert rates(read(text)) == {"44": 0.01, "2526": 1.25}


@pytest.mark.parametrize(
    ("cell", "region", "prefixes"),
    [
        ("1809, 1829; 1849", None, ["1809", "1829", "1849"]),
        ("+1-809 / +1-829", None, ["1809", "1829"]),
        ("1-809, 829, 849", None, ["1809", "1829", "1849"]),
        ("+1 (809/829)", None, ["1809", "1829"]),
        ("1 787 and 1 939", None, ["1787", "1939"]),
        ("44 20, 4421", None, ["4420", "4421"]),
        ("+44 (0)20", None, ["4420"]),
        ("+53 +252", None, ["252", "53"]),
        ("870 881 882", None, ["870", "881", "882"]),
        ("4420 4421", None, ["4420", "4421"]),
        ("4471-4473", None, ["4471", "4472", "4473"]),
        ("212-661", None, ["212661"]),
        ("011252", "US", ["252"]),
        ("0113", "GB", ["44113"]),
        ("06", "IT", ["3906"]),
        ("*", None, list("123456789")),
    ],
)
def test_prefix_cells(read, cell, region, prefixes):
    assert list(rates(read(f'prefix,rate\n"{cell}",1\n', region))) == prefixes


def test_the_column_settles_what_a_comma_means(read):
    assert rates(read("prefix;rate\n1;1,234\n7;0,5\n")) == {"1": 1.234, "7": 0.5}
    assert rates(read("prefix;rate\n1;1,234\n7;0.5\n")) == {"1": 1234, "7": 0.5}


def test_of_two_destinations_with_one_code_the_costlier_counts(read):
    tariff = read("country,code,rate\nRussia,7,0.1\nKazakhstan,7,0.3\n")
    assert rates(tariff) == {"7": 0.3}
    assert tariff.name_of(277012345678) == "Kazakhstan"


def test_a_carriers_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read the terms before use."])
    sheet = book.create_sheet("A-Z")
    for row in (
        ["Wholesale voice"],
        [],
        ["Destination", "Code", "Rate", "Setup fee", "Increment", "Effective Date"],
        ["Somalia", 252, 0.6, 0.1, "60/60", date(2024, 1, 1)],
        ["Somalia", 252, 1.2, 0.1, "30/6", date(2024, 7, 1)],
    ):
        sheet.append(row)
    book.save(tmp_path / "rates.xlsx")
    tariff = read_deck(tmp_path / "rates.xlsx", "GB")
    assert cost(tariff, "+252612345678", 61) == pytest.approx(0.1 + 2 * 0.6)
    assert cost(tariff, "+252612345678", 61, "2024-07-01") == pytest.approx(0.1 + 66 / 60 * 1.2)

    sheet.append(["Cuba", 53, "ask"])
    book.save(tmp_path / "rates.xlsx")
    with pytest.raises(UserError, match="sheet 'A-Z', row 6: 'ask' is not a price"):
        read_deck(tmp_path / "rates.xlsx", "GB")


def test_a_sheet_of_surcharges_is_no_sheet_of_prices_and_is_named(tmp_path, caplog):
    book = openpyxl.Workbook()
    sheets = {"Rates": [["Code", "Rate"], [44, 0.1]], "Origins": [["Prefix", "Surcharge"], [252, 0.01]]}
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "rates.xlsx")
    assert rates(read_deck(tmp_path / "rates.xlsx", "GB")) == {"44": 0.1}
    assert "passed over sheet 'Origins'" in caplog.text


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("Effective Date (dd/mm/yyyy)", "01/07/2024"),
        ("Date Effective", "01-Jul-24"),
        ("Effective Date (GMT+2)", "2024-07-01 02:00"),
        ("Effective Date,Effective Time", "2024-06-30,23:59:59"),
    ],
)
def test_effective_dates(read, titles, cells):
    tariff = read(f"prefix,rate,{titles}\n252,1,Immediate\n252,2,{cells}\n")
    assert [cost(tariff, "+252612345678", 60, at) for at in ("2024-06-30T23:59", "2024-07-01")] == [1, 2]


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("initblock,billingblock", "30,6"),
        ("Min Time,Interval", "30,6"),
        ("Min/Inc", "30/6"),
        ("Rounding Rules", "30-6"),
    ],
)
def test_increments(read, titles, cells):
    tariff = read(f"prefix,rate,{titles}\n252,60,{cells}\n")
    assert [cost(tariff, "+252612345678", seconds) for seconds in (1, 31)] == [30, 36]


@pytest.mark.parametrize(
    "text",
    [
        "NPANXX,Rate,LATA,OCN\n212555,0.01,132,9104\n605555,0.3,640,9631\n",
        'NPANXX,Rate\n"212,555",0.01\n1605555,0.3\n',
        "NPA,NXX,Inter,Intra,IJ\n212,555,0.004,0.01,0.01\n605,555,0.3,,0.2\n",
        "# Our deck\n# Code, Interstate Rate, Intrastate Rate\n1212555,0.01,0.002\n1605555,0.1,0.3\n",
        "Prefix,Rate (inter),Rate (intra),Effective\n212-555,0.01,0.002,1/2/2024\n605-555,0.1,0.3,1/2/2024\n",
        "Prefix,Jurisdiction,Rate\n1212555,inter,0.01\n1605555,inter,0.1\n1605555,intra,0.3\n",
    ],
)
def test_north_american_decks(read, text):
    assert rates(read(text, "US")) == {"1212555": 0.01, "1605555": 0.3}


def test_prefixes_that_may_lack_the_one(read):
    assert rates(read("prefix,rate\n212555,0.01\n214555,0.02\n", "US")) == {"1212555": 0.01, "1214555": 0.02}
    assert rates(read("prefix,rate\n252612,1\n", "US")) == {"252612": 1}
    with pytest.raises(UserError, match="such as 212555 may lack their country code"):
        read("prefix,rate\n212555,0.01\n605555,0.01\n", "US")


A2BILLING = (
    "buyrate,buyrateinitblock,buyrateincrement,rateinitial,initblock,billingblock,connectcharge,disconnectcharge"
)


@pytest.mark.parametrize(
    ("titles", "cells", "costs"),
    [
        (f"{A2BILLING},stepchargea,starttime,endtime,stopdate", "9,1,1,6,30,6,1,2,0,0,10079,0000-00-00", (6, 6, 9.6)),
        ("buyrate,buyrateinitblock,buyrateincrement", "6,60,60", (6, 6, 12)),
        ("rateinitial,initblock,billingblock,minimal_time_charge,package_offer", "6,1,1,20,0", (0, 2, 6.1)),
        ("ConnectFee,Rate,RateUnit,RateIncrement,GroupIntervalStart", "1,3,30s,1m,0s", (7, 7, 13)),
        ("Price,Unit", "0.1,per second", (1, 2, 6.1)),
        ("Connection Cost,Grace Time,Cost / Min", "1,10,6", (0, 2, 6.1)),
        ("Connect Fee,Free Seconds,Rate", "1,10,6", (1, 2, 6.1)),
        ("Rate,Minimum Charge", "6,1.5", (1.5, 2, 6.1)),
        ("Rate,Surcharge per minute,Per Call Surcharge", "5,1,1", (2, 3, 7.1)),
        ("Rate,Min Dur,Inc Dur", "6,12,6", (1.2, 2.4, 6.6)),
        ("Rate,Surcharge,Old Rate,MCC,ASR", "6,0.00,5.5,637,41.5", (1, 2, 6.1)),
    ],
)
def test_a_column_that_bears_on_the_price_is_used(read, titles, cells, costs):
    tariff = unpack_deck(pack_deck(read(f"prefix,{titles}\n252,{cells}\n")), None)
    assert [cost(tariff, "+252612345678", seconds) for seconds in (10, 20, 61)] == pytest.approx(costs)


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        ("Surcharge", "0.1"),
        ("VAT %", "20"),
        ("Time Band", "night"),
        ("Origin Code", "EEA"),
        ("Zuschlag", "0.05"),
        ("stepchargea", "1"),
    ],
)
def test_or_else_it_is_named_in_a_refusal(read, title, cell):
    with pytest.raises(UserError, match=f"{title}"):
        read(f"prefix,rate,{title}\n44,1,\n252,1,{cell}\n")


def test_a_price_ends_with_its_last_day(read):
    tariff = read("prefix,rate,Valid From,Valid To\n252,2,,9999-12-31\n2526,0.1,2024-01-01,2024-06-30\n")
    assert [cost(tariff, "+252612345678", 60, at) for at in ("2024-06-30T23:59", "2024-07-01")] == [0.1, 2]


def test_one_plain_date_settles_the_others(read):
    tariff = read("prefix,rate,effective\n252,1,13/01/2024\n252,2,01/07/2024\n")
    assert [cost(tariff, "+252612345678", 60, day) for day in ("2024-06-30", "2024-07-01")] == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("from,to\na,b\n", "no header names"),
        ("prefix,rate\n", "no prices"),
        ("prefix,peak rate,off-peak rate\n44,1,2\n", "row 1: the rate could be 'peak rate' or 'off-peak rate'"),
        ('prefix,rate,name\n44,1,"a\nb"\n33,"2\n49,4\n', "line 4: a quote"),
        ("44,0.1,0.2\n", "row 1 has several numbers"),
        ("prefix,rate\n44,0.1\n\n33,-0.1\n", "row 4: '-0.1' is not a price"),
        ("prefix,rate\n44,nan\n", "row 2: 'nan' is not a price"),
        ("prefix,rate\n44,1e99\n", "row 2: .* too large"),
        ("prefix,rate\n44,0.1.2\n", "row 2: .* not a price"),
        ("prefix,rate\n44,0.1\n33\n", "row 3: the price is missing"),
        ("prefix,rate\n,0.1\n", "row 2: the prefix is missing"),
        ("prefix,rate\n44,0.1\n49,0.1\n33;0.1\n", "row 4"),
        ("prefix,rate\n44,0,25\n", "row 2: it has more cells"),
        ("44,0.1\n33,0,25\n", "row 2: it has more cells"),
        ("prefix;rate\n44;1,234\n", "row 2: .* decimal comma"),
        ("prefix,rate\n44,$1\n33,€1\n", "row 3: .* one currency"),
        ("prefix,rate,currency\n44,1,USD\n33,1,EUR\n", "row 3: .* one currency"),
        ("prefix,rate (cents),connect fee\n44,1,5\n", "row 2: .* connect fee has no unit"),
        ("prefix,rate\nUK,1\n", "row 2: 'UK' is not a prefix"),
        ("prefix,rate\n4.47E+11,1\n", "row 2: .* lost its digits"),
        ('prefix,rate\n"4,420",1\n', "row 2: .* one prefix or several"),
        ("prefix,rate\n0909,1\n", "row 2: .* set region"),
        ("prefix,rate\n1234567890123456,1\n", "row 2: .* up to 15 digits"),
        ("prefix,rate\n44100000-44999999,1\n", "row 2: .* at most 10,000"),
        ("prefix,rate\n44,1\n+44,2\n", "row 3: the prefix 44 has another price in row 2"),
        ("prefix,rate,increment\n44,1,01-Jan\n", "row 2: .* into the date"),
        ("prefix,rate,effective\n44,1,01/02/2024\n", "row 2: .* day or month first"),
        ("prefix,rate,effective\n44,1,45292\n", "row 2: .* bare number"),
    ],
)
def test_a_bad_deck_is_refused_with_its_row(read, text, message):
    with pytest.raises(UserError, match=f"rates.csv: .*({message})"):
        read(text)


FIXED = "prefix,rate\n" + "".join(f"{prefix},0.0250\n" for prefix in range(330, 350))


@pytest.mark.parametrize(
    "text",
    [
        "prefix,rate\n44,0.01\n371,0.",
        "prefix,rate,name\n44,0.01,UK\n252,1",
        FIXED + "252,1",
        FIXED + "252,0.00",
        "prefix,rate,name\n252,1.25,Somalia".ljust(4096, "a"),
    ],
    ids=["point", "cells", "whole", "decimals", "block"],
)
def test_a_deck_that_stops_in_a_row_is_refused_with_no_other_to_compare(read, text):
    with pytest.raises(UserError, match="half written"):
        read(text)


def test_a_whole_deck_needs_no_last_line_break(read):
    assert rates(read("prefix,rate\n44,0.01\n33,0.02\n881,5"))["881"] == 5
    assert rates(read(FIXED + "252,1.2500"))["252"] == 1.25
    assert rates(read(FIXED + "252,1.2500\nPrices exclude VAT."))["252"] == 1.25
    assert rates(read(FIXED + "252,1\n"))["252"] == 1


@pytest.mark.parametrize(
    ("titles", "cells", "cost_of_61_s"),
    [
        ("Rate,Initial,Subsequent", "1.2,30,30", 1.8),
        ("Per minute rate,Connection charge,Charge period", "1.2,0.1,60", 2.5),
        ("rate_cost,rate_increment,rate_minimum,rate_nocharge_time,rate_surcharge,weight", "1.2,30,60,2,0.1,30", 1.9),
        ("Rate,UOM", "0.02,sec", 1.22),
        ("Rate,Setup Fee,Currency", "120,10,GBp", 1.32),
        ("Rate,Currency,MNC,Last Updated", "1.2,GBP,30,2024-01-31", 1.22),
        ("Rate,Cap", "1.2,1", None),
        ("Rate,Thereafter", "1.2,6", None),
        ("Rate,Basis", "0.02,second", None),
        ("Rate,Bis", "1.2,31.01.2024", None),
    ],
)
def test_a_column_is_used_or_named_whatever_its_title(read, titles, cells, cost_of_61_s):
    text = f"Prefix,{titles}\n252,{cells}\n"
    if cost_of_61_s is None:
        with pytest.raises(UserError, match=f"the column '{titles.removeprefix('Rate,')}'"):
            read(text)
    else:
        assert cost(read(text), "+252612345678", 61) == pytest.approx(cost_of_61_s)
