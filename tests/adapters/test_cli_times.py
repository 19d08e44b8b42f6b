"""A log's times have one format, or are refused."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import crcx

pd = pytest.importorskip("pandas")
pytest.importorskip("scipy")
WATCH = "monitor cal.json log.csv --state state.json --time at --scores score --label label"


@pytest.fixture(autouse=True)
def calibration(command):
    crcx.calibrate([[0]] * 100, [[1]] * 100, loss="false_negative_rate", alpha=0.1).save("cal.json")


@pytest.mark.parametrize(
    ("times", "wait", "waiting"),
    [
        ("2026-03-01|2026-03-02|2026-03-08", "7d", 2),
        ("2026-03-01|2026-03-02|2026-03-08", "0", 0),
        ("2026-03-01|2026-03-01 23:00|2026-03-01T23:29:59.5", "30min", 2),
        ("2026-03-01T09:00+09:00|2026-03-01T01:00Z|2026-02-28T21:00-05:00", "1h", 1),
        ("12/30/2025|1/2/2026|1/3/2026", "2D", 2),
        ("30/12/2025|02/01/2026|03/01/2026", "2d", 2),
        ("1/13/2026 1:05:00 PM|1/14/2026 12:05:00 AM|2/1/2026 9:05:00 AM", "18.5d", 2),
        ("1/2/26_0:00|1/13/26_0:00|2/1/26_0:00", "20d --time-format %m/%d/%y_%H:%M", 2),
        ("01.02.2026|03.02.2026|02.03.2026", "28d --time-format %d.%m.%Y", 2),
        ("30 Apr 2026|1 May 2026|01 Jun 2026", "32d", 2),
        ("2026-03-01 00:00:00 UTC|2026-03-01 00:00:01.5 UTC|2026-03-01 00:00:02 UTC", "1s", 2),
        ("20260125|20260131|20260201", "7d", 2),
        ("1 Jun 2025|30 Apr 2026|1 May 2026", "2d", 2),
        ("April 1, 2026|April 30, 2026|May 1, 2026", "2d", 2),
        ("30-JAN-2026|31-JAN-2026|01-FEB-2026", "2d", 2),
        ("1/13/2026 1:05 am|1/13/2026 12:05 pm|1/13/2026 9:05 pm", "10h", 2),
        ("Tue 13/01/2026|Sat 31/01/2026|Sun 01/02/2026", "2d", 2),
        ("13 01 2026|31 01 2026|01 02 2026", "2d", 2),
        ("2026/01/02 9:05 PM|2026/01/03 9:05 AM|2026/02/01 9:05 AM", "29.2d", 2),
        ("30012026|31012026|01022026", "2d", 2),
        ("30012026|31012026|1022026", "2d", 2),
        ("01302026|01312026|02012026", "2d", 2),
        ("300120261200|310120261200|010220261200", "2d", 2),
        ("300126|310126|10226", "2d --time-format %d%m%y", 2),
        ("2026-03-01 20:00 UTC+09:00|2026-03-01 14:00 GMT+0200|2026-03-01 12:30 UTC", "1h", 2),
        ("13/03/2026 20:00 UTC+09:00|13/03/2026 14:00 GMT+0200|13/03/2026 12:30 GMT", "1h", 2),
        ("1772323200|1772323300|1772323400", "150", 2),
        ("10000001|10000002|10000003", "2", 2),
        ("9|10|100", "90", 1),
        ("-0.5|2.5|1e1", "8.5", 2),
    ],
)
def test_times_and_waits(command, times, wait, waiting):
    times = times.split("|")
    Path("log.csv").write_text("at,score,label\n" + "".join(f'"{time}",9,1\n' for time in times[::-1]))
    found = command(f"{WATCH} --wait {wait} --json")
    assert (found["waiting"], found["last_time"], found["held_up_by"]) == (waiting, times[2 - waiting], None)
    assert command(f"{WATCH} --wait {wait} --wait 0 --json")["n"] == 3
    assert command(f"{WATCH} --wait {wait} --json")["n"] == 3


@pytest.mark.parametrize(
    ("times", "flags", "message"),
    [
        ("2026-03-01|", "", "row 3, column 'at': the cell is empty"),
        ("2026-03-01|soon", "", "row 3, column 'at': 'soon' is not a time"),
        ("1/2/2026|1/3/2026", "", "the day or the month first"),
        ("2026-03-01T10:00Z|2026-03-01T11:00", "", "zone"),
        ("13/2/2026|2/13/2026", "", "row 3, column 'at': '2/13/2026' is not a time in one format"),
        ("25/01/2026|2026-02-03", "", "row 3, column 'at': '2026-02-03' is not a time in one format"),
        ("2026-02-03|25/01/2026", "", "row 3, column 'at': '25/01/2026' is not a time in one format"),
        ("Thu 01/10/2026|Fri 02/10/2026", "", "the day or the month first. Give the format with --time-format"),
        ("01 10 2026|02 10 2026", "", "the day or the month first"),
        ("01.02.2026|03.02.2026", "", "the day or the month first"),
        ("01022026|03022026", "", "the day or the month first"),
        ("30012026|31012026|32012026", "", "row 4"),
        ("26/10/01|26/10/02", "", "two digits. Give the format with --time-format"),
        ("310126|010226", "", "two digits. Give the format with --time-format"),
        ("2026-03-01|now", "", "'now' is not a time"),
        ("2026-03-01|NULL", "", "'NULL' is not a time"),
        ("2026-03-01|01/03/2026", "--time-format %Y-%m-%d", "row 3"),
        ("2026-03-01|2026-03-02|2062-03-01", "--wait 1d", "row 4, column 'at': '2062-03-01' is no time at which"),
        ("20260301|20260302|20620301", "--wait 1d", "row 4"),
        ("1772323200|1772323300|1772323400000", "--wait 60", "row 4"),
        ("2026-03-01|9999-12-31", "", "row 3"),
        ("2026-03-01|0001-01-01", "", "row 3"),
        ("10:05|11:05", "", "'10:05' is not a time"),
        ("20260131|20260201", "--wait 7", "as in 7d"),
        ("1|inf", "", "finite"),
        ("1|2", "--wait 7d", "plain number"),
        ("2026-03-01|2026-03-02", "--wait 7", "as in 7d"),
    ],
)
def test_times_that_are_refused(command, times, flags, message):
    Path("log.csv").write_text("at,score,label\n" + "".join(f"{time},9,1\n" for time in times.split("|")))
    assert message in command(f"{WATCH} {flags}", fails=True)
    assert not Path("state.json").exists()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
@pytest.mark.parametrize("kind", [date, datetime])
def test_typed_dates_need_no_format_and_take_none(command, suffix, kind):
    log = pd.DataFrame({"at": [kind(2026, 2, 1), kind(2026, 1, 2)], "score": 9, "label": 1})
    (log.to_excel if suffix == "xlsx" else log.to_parquet)(f"log.{suffix}")
    for flags in ("", "--time-format %Y-%d-%m"):
        found = command(f"{WATCH.replace('csv', suffix)} --wait 29d {flags} --json")
        assert (found["n"], found["last_time"][:10]) == (1, "2026-01-02")


def test_a_sheet_that_took_some_dates_for_text_is_refused(command):
    pd.DataFrame({"at": ["25/01/2026", datetime(2026, 1, 2)], "score": 9, "label": 1}).to_excel("log.xlsx")
    assert "row 3" in command(WATCH.replace("csv", "xlsx"), fails=True)


def test_a_local_time_may_be_ahead_of_the_clock(command):
    Path("log.csv").write_text(f"at,score,label\n{datetime.now(UTC) + timedelta(hours=14):%Y-%m-%d %H:%M},9,1\n")
    assert command(f"{WATCH} --json")["n"] == 1


def test_a_format_needs_a_year(command):
    with pytest.raises(SystemExit, match="2"):
        command(f"{WATCH} --time-format %d/%m")
