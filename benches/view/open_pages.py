"""Times pages in headless Chromium, from the request until their content is drawn."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

REPEATS = 3
CURVES = '[data-metric="critic/score/mean"] .line'
# Playwright's own waits poll ever more slowly, which would be timed too.
UNTIL_DRAWN = """(selectors) => new Promise((drawn) => {
    const look = () => selectors.every((selector) => document.querySelector(selector))
        ? requestAnimationFrame(drawn)
        : setTimeout(look, 10);
    look();
})"""


def seconds_to_open(page: Page, url: str, *selectors: str) -> float:
    """Loads the whole page anew, with its scripts."""
    page.goto("about:blank")
    started = time.perf_counter()
    page.goto(url)
    page.evaluate(UNTIL_DRAWN, selectors)
    return time.perf_counter() - started


def report(what: str, seconds: float) -> None:
    print(f"  {what:<58} {seconds:5.2f} s", flush=True)


def time_pages(page: Page, url: str, steps: int, rare_words: tuple[str, ...]) -> None:
    group = (".entry", ".tokens")
    history = (*group, f".strip .line circle:nth-of-type({(steps + 19) // 20})")
    pages = [
        ("curves", "curves", (CURVES,)),
        ("a step's rollouts", f"rollouts?step={steps // 2}", group),
        ("a prompt's history", "rollouts?row=row-7", history),
        ("a filter over all steps", "rollouts?all=1&outcome=all_correct", group),
        ("a search of all steps, first results", "rollouts?all=1&text=add+12", group),
        ("time", "time", (".bar", ".lane")),
        ("events", "events", (".story",)),
    ]
    for what, place, selectors in pages:
        times = [seconds_to_open(page, f"{url}#/{place}", *selectors) for _ in range(REPEATS)]
        report(f"{what} (slowest of {REPEATS})", max(times))
    for which, word in zip(["the first", "a later"], rare_words):
        seconds = seconds_to_open(page, f"{url}#/rollouts?all=1&text={word}", *group)
        report(f"{which} search for a word that only step 0 has", seconds)


def main(reroll: str, folder: str, steps: str, *rare_words: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        # A browser's own first page is slow, whatever it shows.
        page.set_content("<p>ready</p>")
        page.screenshot()
        started = time.perf_counter()
        command = [reroll, "view", folder, "--listen", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as view:
            try:
                assert view.stdout
                url = view.stdout.readline().strip()
                page.goto(url)
                page.evaluate(UNTIL_DRAWN, [CURVES])
                report("from starting `reroll view` to the curves", time.perf_counter() - started)
                time_pages(page, url, int(steps), rare_words)
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{view.pid}/status").read_text())
                assert peak
                print(f"  the memory of `reroll view` at its peak: {int(peak[1]) // 1024} MiB")
            finally:
                view.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
