"""--from and --to take times on the clock, as logs and people write them."""

import json

import pytest

from tests.support.made_up import write_recording

HOUR_MS = 3600 * 1000
TOKYO = {"TZ": "JST-9"}


def hours(user, *words, **options):
    """The recording begins on 2026-01-01 at midnight UTC, and has a function for each hour."""
    result = user.psamp("report", "in.zip", "--json", "--table", "functions", *words, **options)
    return {
        row["function"]: row["self_wall_ns"] / HOUR_MS / 1e6
        for row in json.loads(result.stdout)
        if row["self_wall_ns"] > 1
    }


def write_hours(user, count):
    write_recording(user.folder / "in.zip", [(1, [f"h{n}"], HOUR_MS) for n in range(count)])


def test_each_way_to_write_one(user):
    write_hours(user, 5)
    for text in [
        "12:30",
        "12:30:00",
        "03:30Z",
        "03:30 UTC",
        "2026-01-01 12:30",
        "2026-01-01T03:30:00Z",
        "2026-01-01 12:30:00,000",
        "2026-01-01T04:30:00.000000+01:00",
        "2025-12-31T22:30:00-0500",
        "20260101T033000Z",
        "3.5h",
    ]:
        assert hours(user, "--from", text, env=TOKYO) == {"h3": 0.5, "h4": 1}, text
    assert hours(user, "--from", "08:00", "--to", "09:15", env=TOKYO) == {"h0": 0.25}


def test_a_time_without_a_date_is_on_the_day_that_has_it(user):
    write_hours(user, 26)
    assert hours(user, "--from", "23:30", "--to", "1d", env={"TZ": "UTC0"}) == {"h23": 0.5}
    assert hours(user, "--from", "23:30", "--to", "00:30", env=TOKYO) == {"h14": 0.5, "h15": 0.5}
    refusal = user.psamp("report", "in.zip", "--from", "01:00Z", status=2).stderr
    assert "on more than one day; give the date too" in refusal


@pytest.mark.parametrize(
    "text, advice",
    [
        ("25:00", "a clock time such as 03:10"),
        ("2026-02-30T03:00", "a clock time such as 03:10"),
        ("03:10 PST", "a clock time such as 03:10"),
        ("2026-01-02", "from 2026-01-01 09:00:00 JST to 2026-01-01 14:00:00 JST"),
    ],
)
def test_a_bad_one_is_explained(user, text, advice):
    write_hours(user, 5)
    assert advice in user.psamp("report", "in.zip", "--from", text, status=2, env=TOKYO).stderr
