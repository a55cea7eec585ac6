"""Uses the page of `reroll view` in headless Chromium: page.py SCENARIO URL [ARGUMENT...]."""

import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import Locator, Page, expect, sync_playwright

# Only a hang takes this long.
PATIENCE_MS = 90_000


def open_tab(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def chart(page: Page, metric: str) -> Locator:
    return page.locator(f'[data-metric="{metric}"] .plot')


def position(plot: Locator, step: int) -> tuple[float, float]:
    """The point of the window that lies above this step's label."""
    label = plot.locator("text.step", has_text=re.compile(f"^{step}$"))
    expect(label).to_be_attached()
    box = plot.bounding_box()
    assert box
    return box["x"] + float(label.get_attribute("x") or ""), box["y"] + box["height"] / 2


def tour(page: Page) -> None:
    """The run was forked at step 3, and restarted with another learning rate at step 5."""
    score = chart(page, "critic/score/mean")
    tooltip = page.get_by_role("tooltip")
    expect(page.locator("#standing")).to_have_text("Finished7 of 7 steps")
    expect(page.locator("#notices")).to_contain_text("Steps 0 to 2 are inherited from run")
    expect(score.locator(".mark text")).to_have_text(["config + fork", "config + restart"])
    expect(score.locator(".line.dashed")).to_have_count(1)
    page.mouse.move(*position(score, 5))
    expect(tooltip).to_contain_text("learning_rate 1e-4 → 2e-4")
    page.get_by_role("button", name="parent: run").click()
    expect(score.locator(".line.dashed")).to_have_count(0)
    page.get_by_label("Smoothing").fill("0.8")
    expect(score.locator(".raw")).to_have_count(1)

    page.mouse.move(*position(score, 2))
    page.mouse.down()
    page.mouse.move(*position(score, 4))
    page.mouse.up()
    expect(score.locator("text.step", has_text="7")).to_have_count(0)
    page.get_by_role("button", name=re.compile("^Steps")).click()
    expect(score.locator("text.step", has_text="7")).to_have_count(1)

    page.keyboard.press("/")
    page.keyboard.type("arithmetic kl_coef")
    expect(page.locator("[data-metric] h3")).to_have_text(["critic/kl_coef"])
    page.reload()
    expect(chart(page, "critic/kl_coef").locator(".line")).to_have_count(1)
    page.get_by_role("searchbox").fill("")
    page.mouse.click(*position(score, 1))
    tour_rollouts(page)

    page.keyboard.press("3")
    page.mouse.click(*position(page.locator(".time .plot"), 4))
    expect(page.get_by_role("heading", name="Step 4")).to_be_visible()
    expect(page.locator(".lane", has_text="Training")).to_contain_text("1 task")
    open_tab(page, "Events")
    expect(page.locator(".story .restart")).to_contain_text("Step 5")
    expect(page.locator(".story .start")).to_contain_text("inherited")
    expect(page.locator(".story .restart")).not_to_contain_text("inherited")
    page.get_by_role("searchbox").fill("actor_train.training_args.learning_rate")
    expect(page.locator(".settings").last.locator("dd")).to_have_text(["2e-4"])

    page.get_by_role("button", name="Light or dark").click()
    page.set_viewport_size({"width": 380, "height": 700})
    for name, content in [("Curves", ".line"), ("Rollouts", ".response"), ("Time", ".lane")]:
        open_tab(page, name)
        expect(page.locator(content).first).to_be_attached()
        assert page.locator("main").evaluate("main => main.scrollWidth <= innerWidth"), name
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def tour_rollouts(page: Page) -> None:
    entries, about = page.locator(".entry"), page.locator(".about")
    expect(entries).to_have_count(12)
    expect(about).to_contain_text("step1group0")
    expect(page.locator(".response .advantage")).to_have_count(4)
    page.locator(".tokens span").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("Log-prob")
    entries.nth(3).click()
    expect(about).to_contain_text("step1group3")
    page.keyboard.press("j")
    expect(about).to_contain_text("step1group4")
    question = page.locator(".question").inner_text()
    page.reload()
    expect(page.locator(".entry[aria-current] .title")).to_have_text(question)

    page.get_by_role("link", name="Follow across steps").click()
    expect(entries.last.locator(".title")).to_have_text("Step 1")
    expect(page.locator(".strip .line circle")).to_have_count(entries.count())
    page.keyboard.press("p")
    expect(entries).to_have_count(12)
    page.keyboard.press("ArrowRight")
    expect(about).to_contain_text("step2group0")

    page.get_by_role("button", name="All steps").click()
    expect(entries).to_have_count(50)
    entries.last.scroll_into_view_if_needed()
    expect(page.locator(".foot")).to_have_text("84 groups")
    page.get_by_label("Verdict").select_option("grader_error")
    expect(page.locator(".foot")).to_contain_text("No group matches")
    page.get_by_label("Verdict").select_option("")
    page.get_by_role("searchbox").fill(question.upper())
    expect(page.locator(".question mark")).to_have_text(question)
    expect(page.locator(".foot")).to_have_text(re.compile(r"^\d groups?$"))
    page.get_by_role("searchbox").fill("")
    expect(entries).to_have_count(50)
    page.get_by_role("button", name="One step").click()
    page.get_by_role("button", name="Validation").click()
    expect(about).to_contain_text("step7group0")
    expect(page.locator(".response .advantage")).to_have_count(0)


def sweep(page: Page, first_unsolved: str, last_unsolved: str) -> None:
    """There are four runs, two of them with 20 steps. The arguments list rows of the first and last."""
    score, menu = chart(page, "critic/score/mean"), page.get_by_label("Run", exact=True)
    expect(score.locator(".line")).to_have_count(4)
    expect(chart(page, "val_correct/all/mean").locator(".line")).to_have_count(4)
    page.mouse.move(*position(score, 10))
    names = ["max_steps=20+seed=1", "max_steps=20+seed=2"]
    expect(page.get_by_role("tooltip").locator(".readout span")).to_have_text(names)
    page.get_by_role("button", name=names[1]).click()
    expect(score.locator(".line")).to_have_count(3)

    open_tab(page, "Unsolved")
    for name, ids in [
        (None, first_unsolved.split()),
        ("max_steps=4+seed=2", last_unsolved.split()),
    ]:
        if name:
            menu.select_option(name)
            expect(page).to_have_title(f"{name} · reroll")
        expect(page.get_by_role("heading", name="Never solved")).to_contain_text(f": {len(ids)} of")
        expect(page.locator(".unsolved header")).not_to_contain_text("so far")
        assert sorted(page.locator(".row a").all_inner_texts()) == ids
    question = page.locator(".row p").first.inner_text()
    page.locator(".row a").first.click()
    expect(page.locator(".question")).to_have_text(question)
    expect(page.locator(".entry .squares .correct")).to_have_count(0)
    open_tab(page, "Curves")
    expect(score.locator(".line")).to_have_count(4)
    menu.select_option(names[0])
    expect(page.locator("#standing")).to_have_text("Finished20 of 20 steps")
    page.set_viewport_size({"width": 380, "height": 700})
    open_tab(page, "Unsolved")
    expect(page.locator(".row").first).to_be_visible()
    assert page.locator("body").evaluate("body => body.scrollWidth <= innerWidth")


def hostile(page: Page, text: str) -> None:
    """Each name and text in the run is `text`, which would set `window.ran` if it were markup."""
    expect(page.locator("#model")).to_have_text(text)
    expect(page.locator(".notice", has_text="Paused")).to_contain_text(text)
    page.get_by_role("searchbox").fill("<script>")
    expect(page.locator("[data-metric] h3")).to_have_text([text])
    open_tab(page, "Events")
    expect(page.locator(".story .failure")).to_contain_text(f"{text}: {text}")
    open_tab(page, "Rollouts")
    page.get_by_role("searchbox").fill("<SCRIPT")
    expect(page.locator(".question mark")).to_have_text("<script")
    for place in [".question", ".truth code", ".tokens", ".entry .excerpt"]:
        expect(page.locator(place).first).to_have_text(text)
    expect(page.locator(".response header").first).to_contain_text(f"{text}0.25")
    page.locator(".tokens span", has_text="🙂").hover()
    expect(page.get_by_role("tooltip")).to_contain_text('"🙂" (4 tokens)')
    open_tab(page, "Unsolved")
    expect(page.locator(".unsolved h3, .unsolved .empty")).to_be_visible()
    expect(page.locator("script")).to_have_count(1)
    expect(page.locator("img")).to_have_count(1)
    assert page.evaluate("window.ran") is None
    other_site(page.context.new_page(), page.url.split("#")[0])


class Blank(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def episodes(page: Page) -> None:
    open_tab(page, "Rollouts")
    expect(page.locator(".responses-head h3")).to_contain_text("4 episodes")
    turns = page.locator(".response").first.locator(".turn")
    expect(turns.first.locator(".observation").first).to_contain_text("<script>")
    expect(turns.first.locator("header")).to_contain_text(re.compile("turn1.*reward.*advantage"))
    expect(turns.first.locator(".tokens span").first).to_be_attached()
    expect(turns.last).to_contain_text(re.compile("Ended|Out of turns"))
    turns.first.get_by_text("What the model read").click()
    expect(turns.first.locator("details")).to_contain_text("<|im_start|>user")
    expect(page.locator(".response script")).to_have_count(0)


def calls(page: Page) -> None:
    open_tab(page, "Rollouts")
    episode = page.locator(".response").first
    expect(episode.locator("header").first).to_contain_text("7 calls")
    turns = episode.locator(".turn")
    for number, asked in enumerate(["user: A", "user: B", "assistant: Rewritten"]):
        expect(turns.nth(number).locator(".observation").first).to_contain_text(asked)
        expect(turns.nth(number).locator("header")).to_contain_text(f"call{number + 1}row")
    expect(turns.last).to_contain_text(re.compile(r"0\.\d+.*Ended"))


def other_site(page: Page, url: str) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Blank)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    attempts = """async (url) => {
        const embed = (tag, src) => new Promise((done) => document.body.append(Object.assign(
            document.createElement(tag),
            {src, onload: () => done(true), onerror: () => done(false)})));
        const fetched = (mode) => fetch(url + "api/run", {mode}).then(() => true, () => false);
        await embed("iframe", url);
        return [await fetched("cors"), await fetched("no-cors"),
            await embed("script", url + "js/format.js"), await embed("img", url + "icon.svg")];
    }"""
    # To a browser the first is the same site, and the second another.
    for host in ["127.0.0.1", "localhost"]:
        page.goto(f"http://{host}:{server.server_port}/")
        assert page.evaluate(attempts, url) == [False] * 4
        assert page.frames[1].locator("nav").count() == 0
    page.evaluate("(url) => { location.href = url + '#/events' }", url)
    expect(page.locator(".story")).to_be_visible()


@contextmanager
def running(*command: str) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def live(page: Page, reroll: str, config: str, folder: str, nats: str) -> None:
    notices, pill = page.locator("#notices"), page.locator(".pill")
    expect(page.locator("main")).to_contain_text("No run yet")
    settings = [f"output_dir={folder}", "max_steps=100000", "~validation", "rollout_batch_size=16"]
    services = "coordinator,sampler,rollout,advantage,trainer"
    with running(reroll, "run", config, *settings, "--nats", nats, "--services", services):
        expect(notices).to_contain_text("no worker serves the reward.arithmetic queue")
        open_tab(page, "Rollouts")
        expect(page.locator(".entry")).to_have_count(16)
        page.locator(".entry").last.click()
        expect(page.locator(".about")).to_contain_text("step0group15")
        expect(page.locator(".verdict").first).to_have_text("not scored yet")
        page.locator(".asked summary").click()
        place = page.url

        with running(reroll, "serve", "reward", "--nats", nats):
            expect(page.locator(".steps b")).not_to_have_text(re.compile("^[01]$"))
            subprocess.run([reroll, "pause", folder], check=True)
            expect(pill).to_have_text("Paused")
        expect(notices).to_contain_text("asked by the user")
        expect(page.locator(".response .advantage")).to_have_count(4)
        expect(page.locator(".entry .squares i")).to_have_count(64)
        expect(page.locator(".entry").last).to_be_in_viewport()
        expect(page.locator(".asked .text")).to_be_visible()
        assert page.url == place
        page.get_by_role("button", name="Latest").click()
        expect(page.locator(".about")).not_to_contain_text("step0")
    expect(notices).to_contain_text("No coordinator")


def main(scenario: str, url: str, *arguments: str) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH; ops/test installs it"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        context = browser.new_context(viewport={"width": 1280, "height": 800})
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        complaints: list[object] = []
        requests: list[str] = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        try:
            scenarios = {it.__name__: it for it in [tour, sweep, hostile, live, episodes, calls]}
            scenarios[scenario](page, *arguments)
        finally:
            assert not complaints, complaints
        assert all(request.startswith(url) for request in requests), requests


if __name__ == "__main__":
    main(*sys.argv[1:])
