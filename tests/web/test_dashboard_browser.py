"""The dashboard in real Chromium."""

import http.server
import shutil
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from web_site import event, request

from engine.kafka.writer import Records
from engine.status import status

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
MARKUP = '<img src=x onerror="document.title=1"></bdi><script>alert(1)</script>'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET.split(), "--disable-sync"])


@contextmanager
def visit(browser, site, channel, width=1300, **options):
    """Fails on any script error, breach of the content policy, or call to another server."""
    faults = []
    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Failed to load resource" in note.text or faults.append(note.text))
        page.on("request", lambda call: call.url.startswith(site.url) or faults.append(call.url))
        page.goto(f"{site.url}/?channel={channel}")
        yield page
    assert not faults


def cell(page, action_id, label):
    return page.locator("#rows tr", has_text=action_id).locator(f'[data-label="{label}"]')


def explain(page, attributes=""):
    page.get_by_label("Customer").fill("someone")
    page.get_by_label("Attributes").fill(attributes)
    page.get_by_role("button", name="Explain").click()
    return page.locator("#explanation")


def test_figures_follow_the_engine(browser, site):
    channel = site.new_channel("outbound", actions=2, budget={"max": 50})
    poor, good = f"{channel}-0", f"{channel}-1"
    with visit(browser, site, channel) as page:
        expect(page.locator("#traffic")).to_contain_text("No impressions")
        site.decide([request(channel, n, candidates=[good]) for n in range(7)])
        site.record_impressions([event(good if n % 4 else poor, n) for n in range(200)])
        site.record_responses([event(good, n, outcome="positive") for n in range(1, 200, 4)])
        site.writer.send(Records("responses", [b"not json"] * 3))

        for label, text in {
            "Shown": "150",
            "Pending": "100",
            "Share": "75%",
            "Chance of best": ">99%",
            "Maturity": "50 of 200",
            "Budget used": "7 of 50",
        }.items():
            expect(cell(page, good, label)).to_have_text(text)
        expect(page.locator("#beliefs .density")).to_have_count(2)
        expect(page.locator("#traffic .band").first).to_be_visible()
        expect(page.locator("#figures")).to_contain_text("No groups")
        expect(page.locator(".facts div", has_text="not_json").locator("dd")).to_have_text("3")
        # Other tests on this worker may have sent attributes, of which `status` warns.
        warned = status(site).warnings
        assert {warning.code for warning in warned} <= {"no_predictors"}
        expect(page.locator("#verdict")).to_have_text("Warning" if warned else "Healthy")

        page.context.set_offline(True)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        page.context.set_offline(False)
        page.get_by_label("Live").uncheck()
        expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("direction", ["inbound", "outbound"])
def test_why_explains_and_leaves_no_trace(browser, site, direction):
    adult = [{"attribute": "age", "op": ">=", "value": 18}]
    channel = site.new_channel(
        direction, eligibility=adult, budget={"max": 1} if direction == "outbound" else None
    )
    with visit(browser, site, channel) as page:
        expect(explain(page, '{"age": 12}')).to_contain_text(f"The customer is not eligible: {channel}-0")
        expect(explain(page, "age=30")).to_contain_text("must be JSON")
        expect(explain(page, '{"age": 30}')).to_contain_text(f"{channel}-0 would be offered")
    real = site.post("/v1/decide", request(channel, attributes={"age": 30})).body
    assert real["actions"]
    assert site.wait_for(lambda: site.logged(channel)) == [real]


def test_a_thousand_actions_by_keyboard_alone(browser, site):
    channel = site.new_channel(actions=1_000)
    with visit(browser, site, channel) as page:

        def tab_to(selector):
            for _ in range(40):
                page.keyboard.press("Tab")
                if page.locator(f"{selector}:focus").count():
                    return page.locator(":focus")
            raise AssertionError(f"Tab does not reach {selector}")

        expect(page.locator("#range")).to_have_text("1\N{EN DASH}20 of 1,000")
        button = tab_to("#rows button")
        name = button.get_attribute("value")
        page.keyboard.press("Enter")
        expect(button).to_have_accessible_name(f"Resume {name}")  # it stays, though it now ranks last
        assert site.actions()[name].status == "paused"
        page.keyboard.press("Space")
        expect(button).to_have_accessible_name(f"Pause {name}")
        assert site.actions()[name].status == "active"

        tab_to("#next").press("Enter")
        expect(page.locator("#range")).to_have_text("21\N{EN DASH}40 of 1,000")
        tab_to("[name=customer]")
        page.keyboard.type("someone\n")
        expect(page.locator("#explanation li")).to_have_count(5)
        tab_to("#search")
        page.keyboard.type("-987")
        expect(page.locator("#rows th")).to_have_text([f"{channel}-987"])
        tab_to("[name=channel]")


@pytest.mark.parametrize("width", [320, 1200])
def test_markup_in_names_stays_text_and_long_names_fit_the_screen(browser, site, width):
    channel, name = f"{MARKUP}{width}", f"{MARKUP}{width}".ljust(256, "W")
    site.post("/v1/actions", {"action_id": name, "channel": channel, "direction": "outbound", "min_reach": 1})
    with visit(browser, site, "", width) as page:
        page.get_by_role("radio", name=channel).check()
        expect(page.locator("#rows th")).to_have_text([name])
        expect(page.locator("#legend")).to_have_text(name)
        expect(explain(page)).to_contain_text(f"{name} would be offered")
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#notice")).to_have_text(f"{name} is paused.")
        assert page.locator("main img, main script").count() == 0
        assert page.locator("html").evaluate("page => page.scrollWidth") <= width


def test_the_token_is_the_password(browser, locked_site):
    password = locked_site.worker.settings["http_token"]
    with visit(browser, locked_site, "", http_credentials={"username": "", "password": password}) as page:
        expect(page.get_by_role("heading", name="No actions yet")).to_be_visible()
        expect(page.locator("#findings")).to_contain_text("No worker runs learn")


def test_a_page_of_another_site_can_do_nothing(browser, site):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    attempts = """url => {
        const body = '{"action_id": "planted", "channel": "planted", "direction": "inbound"}';
        const headers = {"Content-Type": "application/json"};
        const calls = [{}, {method: "POST", body, headers}, {method: "POST", body, headers, mode: "no-cors"}];
        return Promise.all(calls.map(call => fetch(url, call).then(() => "answered", () => "blocked")));
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other, browser.new_context() as context:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://localhost:{other.server_port}/")
        assert page.evaluate(attempts, f"{site.url}/v1/actions") == ["blocked"] * 3
        other.shutdown()
    assert "planted" not in site.actions()
