"""Opens a report in headless Chromium, and prints what happened as JSON for tests/it/page.rs."""

import json
import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

WIDTHS = (360, 800, 2000)
# The report has none of these, so any that is found was injected by hostile text.
FOREIGN = "a, img, iframe, object, embed, link, form, [onerror], [onload]"
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
PHONE_HEIGHT = 844
# The heading of each table whose first latency lies beyond the window's right edge.
HIDDEN_LATENCIES = """tables => tables.filter(table => {
    const cell = [...table.querySelectorAll("th")].find(th => th.textContent.startsWith("TTFT"));
    return cell && cell.getBoundingClientRect().right > document.documentElement.clientWidth;
}).map(table => table.rows[0].textContent)"""


def find_chromium() -> str:
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser")
    for name in names:
        if path := shutil.which(name):
            return path
    sys.exit("No Chromium is on PATH. Install it, or set CHROMIUM to its path.")


def tip(page: Page) -> str | None:
    shown = page.locator(".tip")
    return shown.inner_text() if shown.is_visible() else None


def use_first_chart(page: Page) -> dict[str, str | None]:
    plot = page.locator(".plot").first
    plot.scroll_into_view_if_needed()
    # Scrolling hides the tip, and its event comes with the next frame.
    page.evaluate("new Promise(done => requestAnimationFrame(done))")
    tips = {"tip_at_first": tip(page)}
    mark = plot.locator("[data-tip]").last.bounding_box()
    assert mark is not None
    page.mouse.move(mark["x"], mark["y"])
    tips["tip_on_hover"] = tip(page)
    page.mouse.move(0, 0)
    plot.press("ArrowRight")
    tips["tip_on_key"] = tip(page)
    return tips


def on_a_phone(page: Page) -> dict[str, object]:
    page.set_viewport_size({"width": 390, "height": PHONE_HEIGHT})
    top = page.locator(".plot").first.evaluate(
        "plot => plot.getBoundingClientRect().top + scrollY"
    )
    page.set_viewport_size({"width": 360, "height": PHONE_HEIGHT})
    return {
        "phone_screens_to_first_chart": top / PHONE_HEIGHT,
        "latencies_off_a_phone": page.locator("table").evaluate_all(HIDDEN_LATENCIES),
    }


def observe(page: Page, url: str) -> dict[str, object]:
    messages: list[str] = []
    requests: list[str] = []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(error.message))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    seen: dict[str, object] = {
        "text": page.locator("body").inner_text(),
        "scripts": page.locator("script").count(),
        "foreign_elements": page.locator(FOREIGN).evaluate_all(
            "all => all.map(element => element.outerHTML)"
        ),
        **use_first_chart(page),
    }
    seen |= on_a_phone(page)
    overflow = {}
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        overflow[width] = page.evaluate(OVERFLOW)
    others = [request for request in requests if request != url]
    return {**seen, "overflow_px": overflow, "messages": messages, "requests": others}


def main() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(offline=True)
        print(json.dumps(observe(page, Path(sys.argv[1]).resolve().as_uri())))
        browser.close()


if __name__ == "__main__":
    main()
