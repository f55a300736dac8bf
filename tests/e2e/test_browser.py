"""The flamegraph in a real browser."""

import re

import pytest

ESCAPE = "\ue00c"


@pytest.fixture
def open_picture(user, build, browser):
    script = '"$0" 0.6; sleep 0.3; exec "$1" "<img src=x onerror=alert(1)>"'
    user.psamp("run", "-F", 499, "-o", "x.svg", "sh", "-c", script, build("split.c"), "true")
    return lambda scripts=True: browser("x.svg", scripts)


def box(page, name, part="rect"):
    boxes = page.find_elements(
        "xpath", f"//*[@id='boxes']/*[starts-with(*[1], '{name}\n')]" f"/*[local-name()='{part}']"
    )
    return max(boxes, key=lambda element: element.rect["width"])


def test_zoom_search_and_details(open_picture):
    page = open_picture()
    whole = box(page, "all").rect["width"]
    share = 100 * box(page, "half").rect["width"] / whole
    half, fifth = box(page, "half"), box(page, "fifth")
    half.click()
    assert half.rect["width"] == pytest.approx(whole, abs=2)
    assert not fifth.is_displayed()
    facts = re.match(r"half: [\d.]+ ms, ([\d.]+)%", page.find_element("id", "details").text)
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
