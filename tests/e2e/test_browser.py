"""The flamegraph in a real browser."""

import itertools
import re

import pytest

from tests.support.made_up import Job
from tests.support.page import ESCAPE, each, set_width


@pytest.fixture
def open_picture(user, build, browser):
    script = '"$0" 0.6; sleep 0.3; exec "$1" "<img src=x onerror=alert(1)>"'
    user.psamp(
        "run",
        "-F",
        499,
        "--view",
        "wall",
        "-o",
        "x.svg",
        "sh",
        "-c",
        script,
        build("split.c"),
        "true",
    )
    return lambda scripts=True: browser("x.svg", scripts)


def box(page, name, part="rect"):
    boxes = page.find_elements(
        "xpath", f"//*[@id='boxes']/*[starts-with(*[1], '{name}\n')]" f"/*[local-name()='{part}']"
    )
    return max(boxes, key=lambda element: element.rect["width"])


def test_zoom_search_and_details(open_picture):
    from selenium.webdriver import ActionChains

    page = open_picture()
    whole = box(page, "all").rect["width"]
    share = 100 * box(page, "half").rect["width"] / whole
    half, fifth = box(page, "half"), box(page, "fifth")
    half.click()
    assert half.rect["width"] == pytest.approx(whole, abs=2)
    assert not fifth.is_displayed()
    ActionChains(page).move_to_element(half).perform()
    facts = re.match(r"half: [\d.]+ m?s, ([\d.]+)%", page.find_element("id", "details").text)
    assert float(facts[1]) == pytest.approx(share, abs=0.3)
    page.find_element("id", "reset").click()
    assert fifth.is_displayed()

    search, matched = page.find_element("id", "search"), page.find_element("id", "matched")
    plain = half.value_of_css_property("fill")
    search.click()
    search.send_keys("^hal")
    assert float(matched.text[len("Matched ") : -1]) == pytest.approx(share, abs=0.3)
    assert half.value_of_css_property("fill") != plain
    search.send_keys(ESCAPE, "descend")  # thirty deep, and counted once
    recursive = 100 * box(page, "descend").rect["width"] / whole
    assert float(matched.text[len("Matched ") : -1]) == pytest.approx(recursive, abs=0.5)
    search.send_keys("[(")
    assert matched.text == "Matched 0.0%"
    search.send_keys(ESCAPE)
    assert matched.text == ""
    assert page.get_log("browser") == []


@pytest.mark.slow
def test_readable_without_scripts(open_picture):
    page = open_picture(scripts=False)
    assert page.find_elements("id", "search") == []
    labels = set()
    for element in page.find_elements("xpath", "//*[@id='boxes']/*"):
        title, rect, text = element.find_elements("xpath", "*")
        name, room = title.get_attribute("textContent").split("\n")[0], rect.rect["width"]
        if room >= 8 * len(name) + 8:
            assert text.text == name
        elif room >= 48:
            assert text.text == name or text.text[-3:] == "..." and name.startswith(text.text[:-3])
        assert text.rect["width"] <= room
        labels.add(text.text)
    assert {"descend", "half"} <= labels
    legend = page.find_element("id", "legend").text
    assert "running" in legend and "sleeping" in legend

    def is_warm(name):
        red, _, blue = map(int, re.findall(r"\d+", box(page, name).value_of_css_property("fill")))
        return red > blue

    assert is_warm("half") and not is_warm("[sleeping in clock_nanosleep]")


def test_the_header_does_not_overprint(user, browser):
    job = Job()
    thread = job.thread(job.process("app"))
    job.run(thread, "main app.c:3 @/src/app; train app.py:4; [unknown code]", 100)
    job.write(user.folder / "in.zip")
    user.psamp("report", "in.zip", "-o", "x.svg")
    parts = "#header > text, #legend > g, #search, #reset"
    for width in 1000, 700, 390:
        set_width(browser("x.svg"), width)
        page = browser("x.svg")
        places = each(page, parts, "it.getBoundingClientRect().toJSON()")
        assert len(places) >= 9
        for a, b in itertools.combinations(places, 2):
            assert min(a["right"], b["right"]) <= max(a["left"], b["left"]) or min(
                a["bottom"], b["bottom"]
            ) <= max(a["top"], b["top"])
        assert max(place["right"] for place in places) <= width


def test_imports_fold_processes_stand_apart_and_tooltips_have_lines(user, browser):
    job = Job()
    parent = job.process("python3 train.py")
    thread = job.thread(parent)
    imports = "; ".join(
        f"_load /lib/python3/importlib/_bootstrap.py:1; <module> /lib/python3/m{i}.py:1"
        for i in range(100)
    )
    job.run(thread, f"<module> /src/train.py:1; {imports}", 200)
    job.run(thread, "<module> /src/train.py:9; step /src/train.py:5", 300)
    job.run(thread, "<module> /src/train.py:9; step /src/train.py:6", 100)
    job.run(job.thread(job.process("python3", parent)), "main @/bin/python3", 400)
    job.write(user.folder / "in.zip")
    user.psamp("report", "in.zip", "-o", "x.svg")
    page = browser("x.svg")
    tips = each(page, "#boxes title")
    assert {tip.split("\n")[0] for tip in tips} == {
        "all",
        "python3 1100",
        "python3 1200",
        "main",
        "<module> (train.py)",
        "import m0",
        "step (train.py)",
    }
    assert any("train.py:5 (75%), train.py:6 (25%)" in tip for tip in tips), tips
    assert each(page, ":root", "it.getBoundingClientRect().height")[0] < 300
