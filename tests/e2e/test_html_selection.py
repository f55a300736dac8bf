"""One selection drives every panel of report.html, and lives in its address."""

import pytest

from tests.support.machine import wait_until
from tests.support.made_up import Job
from tests.support.page import boxes, click, each, find, rows, search, set_width

MAIN = "main app.c:9 @/src/app"


@pytest.fixture
def page(user, browser):
    """Two ranks. The threads of the first are in one function, each in a line of its own."""
    job = Job()
    first, second = job.process("app -n 0", rank=0), job.process("app -n 1", rank=1)
    reader, solver = job.thread(first, "reader"), job.thread(first, "solver")
    job.run(reader, f"{MAIN}; load app.c:20 @/src/app; step app.c:31 @/src/app", 256)
    job.run(solver, f"{MAIN}; solve app.c:40 @/src/app; step app.c:32 @/src/app", 768)
    job.run(solver, f"{MAIN}; save app.c:50 @/src/app; gzwrite @/usr/lib/libz.so", 256)
    job.run(job.thread(second), f"{MAIN}; check app.c:60 @/src/app", 720)
    job.write(user.folder / "in.zip")
    user.psamp("report", "in.zip", "-o", "x.html")
    page = browser("x.html")
    yield page
    assert page.get_log("browser") == []


def shown(page):
    """All that a selection may change."""
    return {
        "controls": each(page, "#controls select, #search, #from, #to", "it.value"),
        "switches": each(page, "[type=checkbox]", "it.checked"),
        "boxes": boxes(page),
        "lanes": each(page, "#lanes span"),
        **{table: rows(page, table) for table in ("functions", "source", "callers", "processes")},
    }


def names(page, table):
    return [row[0] for row in rows(page, table)]


def test_the_tables_follow_the_thread_the_process_and_the_rank(page):
    assert rows(page, "source") == [
        ["app.c:32", "step", "", "768.0 ms (38.4%)"],
        ["app.c:60", "check", "", "720.0 ms (36.0%)"],
        ["app.c:31", "step", "", "256.0 ms (12.8%)"],
        ["app.c:50", "save", "gzwrite", "256.0 ms (12.8%)"],
    ]
    find(page, "#thread option[value='1']").click()
    assert boxes(page)[0] == "all: 256.0 ms, 100.0%"
    assert set(names(page, "functions")) == {"main", "load", "step"}
    assert names(page, "source") == names(page, "lines") == ["app.c:31"]
    assert names(page, "callers") == ["load"]
    assert rows(page, "processes")[0][1:3] == ["app -n 0", "256.0 ms (100.0%)"]

    click(page, "rank", "rank 1")
    assert names(page, "source") == ["app.c:60"] and len(rows(page, "processes")) == 1
    assert [lane for lane in each(page, "#lanes span") if "1100" in lane] == []
    find(page, "#reset").click()
    find(page, "#processes td button").click()
    assert boxes(page)[0] == "all: 1.28 s, 100.0%" and "check" not in names(page, "functions")
    assert find(page, "#process").get_attribute("value") == "1"


def test_back_forward_and_a_copied_address(page, browser):
    steps = [
        lambda: find(page, "#process option[value='1']").click(),
        lambda: click(page, "view", "CPU"),
        lambda: click(page, "flame", "solve"),
        lambda: search(page, "app.c:32"),
        lambda: find(page, "#inverted").click(),
        lambda: find(page, "#to").send_keys("\ue00f"),  # Page Down
    ]
    history = [shown(page)]
    for step in steps:
        step()
        assert shown(page) not in history
        history.append(shown(page))
    page.refresh()
    assert shown(page) == history[-1]
    address = page.current_url.rsplit("/", 1)[1]
    for earlier in reversed(history[:-1]):
        page.back()
        wait_until(lambda: shown(page) == earlier)
    page.forward()
    wait_until(lambda: shown(page) == history[1])
    page.get("about:blank")
    page.back()
    wait_until(lambda: shown(page) == history[1])
    page.get("about:blank")
    assert shown(browser(address)) == history[-1]
    assert shown(browser("x.html#view=no&function=999&process=-4&from=x&zoom=%00")) == history[0]


def test_a_zoom_survives_each_switch_and_reset_returns_to_the_root(page):
    def zoomed():
        return each(page, "#flame button:not(.ancestor)")[0]

    click(page, "flame", "solve")
    for switch in "#view [value=cpu]", "#by-thread", "#inverted", "#inverted", "#by-thread":
        find(page, switch).click()
        assert zoomed() == "solve", switch
    search(page, "step")
    find(page, "#thread option[value='2']").click()
    assert zoomed() == "solve"
    find(page, "#reset").click()
    assert zoomed() == "all" and boxes(page)[0] == "all: 2.00 s, 100.0%"
    assert page.current_url.endswith("#view=cpu")


def test_the_callers_follow_a_search_and_a_click(page):
    assert names(page, "callers") == ["solve", "load"]
    search(page, "gzwr")
    assert find(page, "#chosen").text == "gzwrite" and names(page, "callers") == ["save"]
    assert names(page, "source") == ["app.c:50"]
    click(page, "flame", "check")
    assert find(page, "#chosen").text == "check" and names(page, "lines") == ["app.c:60"]
    find(page, "#reset").click()
    click(page, "source", "save")
    assert names(page, "callees") == ["gzwrite"] and names(page, "source") == ["app.c:50"]


def test_each_answer_is_a_link_to_its_evidence(page):
    links = each(page, "#answers a", "[it.textContent, it.hash]")
    assert links[0][0].startswith("The time went to computing (100\xa0%), most of all in step")
    assert find(page, "#answers").rect["y"] < find(page, "#flame").rect["y"]
    assert len(links) >= 6 and all(address for _, address in links)
    page.find_element("partial link text", "app.c:50 → gzwrite").click()
    wait_until(lambda: names(page, "source") == ["app.c:50"])
    assert 0 <= each(page, "#source-panel", "it.getBoundingClientRect().top")[0] < 300


def test_the_legend_has_the_colours_in_use(page):
    assert each(page, "#flame-legend span") == ["running", "process or thread"]
    assert find(page, "#flame-legend").is_displayed()


def test_on_a_phone(page):
    def swipe(across, down):
        x, y = page.execute_script(
            "const overlay = document.getElementById('overlay');"
            "overlay.scrollIntoView({block: 'center'});"
            "const {left, top} = overlay.getBoundingClientRect(); return [left + 20, top + 30]"
        )
        for step in range(11):
            point = {"x": x + across * step / 10, "y": y + down * step / 10}
            event = {"type": "touchMove" if step else "touchStart", "touchPoints": [point]}
            page.execute_cdp_cmd("Input.dispatchTouchEvent", event)
        page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    set_width(page, 390, is_phone=True)
    page.refresh()
    assert page.execute_script("return [innerWidth, document.documentElement.scrollWidth]") == [
        390,
        390,
    ]
    assert set(each(page, ".scrolls, #answers", "it.scrollWidth - it.clientWidth")) == {0}
    assert min(each(page, "#functions td.wide", "it.clientWidth")) > 100
    page.execute_script(
        "window.ends = 0; for (const type of ['pointerup', 'pointercancel'])"
        "  addEventListener(type, () => window.ends++)"
    )
    swipe(12, -150)
    wait_until(lambda: page.execute_script("return window.ends") == 1)
    assert "#" not in page.current_url and not find(page, "#selection").is_displayed()
    swipe(100, 3)
    wait_until(lambda: "from=" in page.current_url)


def test_a_forked_worker_is_no_callee_of_its_parents_line(user, browser):
    job = Job()
    parent = job.process("python3 train.py")
    job.run(job.thread(parent), "train /src/t.py:5; wait /lib/python3/queue.py:1", 250)
    birth = "_bootstrap /lib/python3/multiprocessing/process.py:1"
    stack = f"train /src/t.py:5; start /lib/python3/pool.py:1; {birth}; augment /src/t.py:9"
    job.run(job.thread(job.process("python3 train.py", parent)), stack, 750)
    job.write(user.folder / "in.zip")
    user.psamp("report", "in.zip", "-o", "x.html")
    page = browser("x.html")
    click(page, "functions", "train (t.py)")
    assert names(page, "callees") == ["wait (queue.py)"]
    assert {row[0]: row[2] for row in rows(page, "lines")} == {
        "inherited by forked children": "750.0 ms (75.0%)",
        "t.py:5": "250.0 ms (25.0%)",
    }


def test_an_episode_has_its_stacks_even_at_rate_0(user, build, browser):
    user.psamp("run", "-F", 0, "-o", "x.html", build("bottlenecks.c"), "freeze")
    page = browser("x.html")
    assert each(page, "#answers a[href]") == []
    find(page, "#answers summary").click()
    waiter, holder = find(page, "#answers pre").text.split("behind")
    assert "serve_lookups" in waiter and "take_snapshot" in holder


def test_a_build_of_500(user, browser):
    job = Job()
    make = job.process("make")
    job.run(job.thread(make), "main @/usr/bin/make", 5)
    for number in range(500):
        program = ["cc1", "as"][number % 2]
        process = job.process(f"{program} f{number}.c", make)
        job.run(job.thread(process), f"main @/usr/bin/{program}", 900 if number == 444 else 10)
    job.write(user.folder / "in.zip")
    user.psamp("report", "in.zip", "-o", "x.html")
    page = browser("x.html")
    assert each(page, "#lanes span") == ["as, 250 processes", "cc1, 250 processes", "make 1100"]
    assert [box.split(":")[0] for box in boxes(page)[1:3]] == ["cc1", "as"]
    find(page, "#fold-ncc1").click()
    lanes = each(page, "#lanes span")
    assert lanes[2] == "cc1 45600" and lanes[-2] == "234 more" and len(lanes) == 20

    assert rows(page, "processes")[0][:2] == ["cc1 45600", "cc1 f444.c"]
    click(page, "processes", "Command")
    assert [row[1] for row in rows(page, "processes")[:3]] == ["as f1.c", "as f3.c", "as f5.c"]
    click(page, "processes", "Command")
    assert rows(page, "processes")[0][1] == "make"
    search(page, "f444")
    click(page, "processes", "cc1 45600")
    assert boxes(page)[0] == "all: 900.0 ms, 100.0%" and each(page, "#lanes span") == ["cc1 45600"]
