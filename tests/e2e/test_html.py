"""report.html in a real browser."""

import re

import pytest

from tests.support.builder import LONG_NAME
from tests.support.made_up import write_large, write_recording
from tests.support.page import DOWN, ENTER, ESCAPE, HOME, RIGHT, boxes, click, each, find, rows


@pytest.fixture
def two_phases(user, browser):
    write_recording(
        user.folder / "in.zip",
        [
            (1, ["main", "load", "parse"], 256),
            (1, ["main", "solve", "step"], 512),
            (1, ["main", "solve", "parse"], 256),
            (2, ["helper", "step"], 1024),
        ],
        threads=2,
    )
    user.psamp("report", "in.zip", "-o", "x.html")
    return browser("x.html")


def test_the_flamegraph_and_tables(two_phases):
    page = two_phases
    assert "solve: 768.0 ms, 37.5%" in boxes(page)
    click(page, "flame", "solve")
    assert [box.split(":")[0] for box in boxes(page)] == ["main", "all", "solve", "step", "parse"]
    find(page, "#reset").click()
    find(page, "#inverted").click()
    assert boxes(page)[1:3] == ["step: 1.54 s, 75.0%", "parse: 512.0 ms, 25.0%"]
    find(page, "#by-thread").click()
    assert [box.split()[0] for box in boxes(page)[1:3]] == ["t1", "t2"]
    click(page, "view", "blocked")
    assert boxes(page) == [] and "No time" in find(page, "#details").text
    click(page, "view", "CPU")

    assert rows(page, "functions")[0] == ["step", "1.54 s (75.0%)", "1.54 s (75.0%)", "app.c"]
    click(page, "functions", "Function")
    assert [row[0] for row in rows(page, "functions")][:3] == ["helper", "load", "main"]
    click(page, "functions", "solve")
    assert [row[0] for row in rows(page, "callees")] == ["step", "parse"]
    click(page, "callees", "parse")
    assert {row[0]: row[2] for row in rows(page, "callers")} == dict.fromkeys(
        ["load", "solve"], "256.0 ms (12.5%)"
    )
    assert rows(page, "lines") == [["app.c:5", "512.0 ms (25.0%)", "512.0 ms (25.0%)"]]
    assert page.get_log("browser") == []


@pytest.mark.slow
def test_a_range_and_the_keyboard(two_phases):
    from selenium.webdriver import ActionChains

    page = two_phases
    overlay = find(page, "#overlay")
    page.execute_script("arguments[0].scrollIntoView()", overlay)
    ActionChains(page).move_to_element(overlay).click_and_hold().move_by_offset(
        overlay.rect["width"] // 5, 0
    ).release().perform()
    assert {row[0] for row in rows(page, "functions")} == {"main", "solve", "step", "helper"}
    ActionChains(page).send_keys(ESCAPE).perform()
    find(page, "#to").send_keys(HOME, RIGHT * 9)
    assert find(page, "#range").text == "0 to 10.0 ms" and boxes(page)[0] == "all: 20.0 ms, 100.0%"

    ActionChains(page).send_keys(ESCAPE, "/", "^pars").perform()
    assert find(page, "#matched").text == "Matched 25.0%" and len(rows(page, "functions")) == 1
    assert len(page.find_elements("css selector", "#flame .match")) == 2
    find(page, "#flame button").send_keys(DOWN, RIGHT, ENTER)
    assert [box.split(":")[0] for box in boxes(page)] == ["all", "helper", "step"]

    light = find(page, "body").value_of_css_property("background-color")
    page.execute_cdp_cmd(
        "Emulation.setEmulatedMedia",
        {"features": [{"name": "prefers-color-scheme", "value": "dark"}]},
    )
    page.refresh()
    assert find(page, "body").value_of_css_property("background-color") != light
    find(page, "#theme").send_keys(ENTER)
    assert find(page, "body").value_of_css_property("background-color") == light


def test_a_deadlock_comes_first_and_is_drawn(user, build, browser):
    recording = user.record("run", "--fail-on", "deadlock", build("bank.c"), status=3)
    (user.folder / "x.html").write_bytes(recording.files["report.html"])
    page = browser("x.html")
    assert find(page, "main").text.startswith("DEADLOCK (proved)")
    graph = find(page, "#graph").text
    assert "wants audit_lock" in graph and "wants ledger_lock" in graph
    assert re.search(r"poster \d+\npost_entry bank.c:\d+", graph)
    assert len(page.find_elements("css selector", "#graph .involved")) == 2
    assert re.search(r"bank \d+ rss, up to [\d.]+ MiB", find(page, "#lanes").text)
    for node in page.find_elements("css selector", "#graph .involved"):
        node.click()
        title, place = (text.text for text in node.find_elements("css selector", "text"))
        function, line = place.split()
        assert re.match(
            rf"(?s){title}, at the last look\n.* {function} +{line}", find(page, "#stack").text
        )
        assert {"post_entry", "audit_books"} & {row[0] for row in rows(page, "functions")} == {
            function
        }
    plain = browser("x.html", scripts=False)
    assert re.search(r"in audit_books +bank.c:\d+", find(plain, "main").text)
    assert not find(plain, "#flame").is_displayed()


def test_every_rank_is_shown_and_leads_to_its_stack(user, browser):
    """More than the wait graph has room for."""
    for rank in range(20):
        stack = ["main", "read_input" if rank == 17 else "MPI_Barrier"]
        write_recording(user.folder / f"{rank}.zip", [(1, stack, 100)], rank=rank)
    user.psamp("merge", "-o", "x.html", *(f"{rank}.zip" for rank in range(20)))
    page = browser("x.html")
    titles = each(page, "#parties b")
    assert sorted(int(re.search(r"rank (\d+)", title)[1]) for title in titles) == list(range(20))
    click(page, "parties", next(title for title in titles if "rank 17" in title))
    assert "read_input" in find(page, "#stack").text
    assert {row[0] for row in rows(page, "functions")} == {"main", "read_input"}


def test_names_stay_text(user, awkward, browser):
    user.psamp(
        "run",
        "--fail-on",
        "deadlock",
        "-o",
        "x.html",
        "--",
        *awkward,
        "</script><img src=x onerror=alert(1)><!--{{data}}",
        status=3,
    )
    page = browser("x.html")
    assert page.get_log("browser") == []
    assert len(page.find_elements("css selector", "script, img, lock, c")) == 2
    assert "</script><img src=x" in find(page, "h1").text and "<lock>" in find(page, "#graph").text
    assert any(row[0].startswith(LONG_NAME[:12]) for row in rows(page, "functions"))


@pytest.mark.slow
def test_gpu_lanes(user, build, browser):
    user.psamp("merge", "-o", "x.html", build.copy("rocprof/v1_results.json"))
    page = browser("x.html")
    assert find(page, "#lanes").text.splitlines() == ["GPU 1, queue 0", "GPU copies"]
    assert [row[0] for row in rows(page, "functions")] == ["scale", "add"]
    assert page.execute_script(
        "const canvas = document.querySelector('canvas');"
        "return [100, 500].map(x => canvas.getContext('2d')"
        ".getImageData(x, 20, 1, 1).data[3])"
    ) == [0, 255]


@pytest.mark.long
def test_a_million_samples(user, browser):
    write_large(user.folder / "in.zip", 1_000_000)
    user.psamp("report", "in.zip", "-o", "x.html", seconds=200)
    page = browser("x.html")
    assert boxes(page)[0] == "all: 16.7 min, 100.0%" and len(boxes(page)) <= 4000
    find(page, "#inverted").click()
    assert len(rows(page, "functions")) == 200
