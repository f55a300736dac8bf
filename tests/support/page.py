"""Reads and works report.html through Selenium."""

from typing import Any

ENTER, ESCAPE, RIGHT, DOWN, HOME = "\ue007", "\ue00c", "\ue014", "\ue015", "\ue011"


def find(page: Any, selector: str) -> Any:
    return page.find_element("css selector", selector)


def each(page: Any, selector: str, value: str = "it.textContent") -> Any:
    return page.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(it => {value})", selector
    )


def boxes(page: Any) -> Any:
    """What each box of the flamegraph says, row by row."""
    return each(page, "#flame button", "it.ariaLabel")


def rows(page: Any, table: str) -> Any:
    return each(page, f"#{table} tbody tr", "[...it.cells].map(cell => cell.textContent)")


def click(page: Any, within: str, text: str) -> None:
    """In the middle of the window, since the controls stay at its top."""
    element = page.find_element("xpath", f"//*[@id='{within}']//*[text()='{text}']")
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def search(page: Any, text: str) -> str:
    """In the page or in an SVG. Returns what it says of the result."""
    page.execute_script(
        "const field = document.getElementById('search'); field.value = arguments[0];"
        "field.dispatchEvent(new Event('input'))",
        text,
    )
    return str(find(page, "#matched").text)


def set_width(page: Any, pixels: int, is_phone: bool = False) -> None:
    page.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": pixels, "height": 844, "deviceScaleFactor": 1, "mobile": is_phone},
    )
    page.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})


def duration(ns: int) -> str:
    """As the page writes one of less than two minutes."""
    if ns < 10**6:
        return f"{ns / 1e3:.0f} µs"
    return f"{ns / 1e6:.1f} ms" if ns < 10**9 else f"{ns / 1e9:.2f} s"
