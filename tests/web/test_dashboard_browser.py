"""The dashboard in real Chromium."""

import http.client
import http.server
import re
import shutil
import ssl
import threading
from contextlib import contextmanager

import pytest
import trustme
from outside import now_ms
from playwright.sync_api import expect, sync_playwright
from shop import Shop
from web_site import Site, event, request

from engine.kafka.reader import read_all
from engine.kafka.writer import Records
from engine.worker.local import LocalWorker

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
MARKUP = '<img src=x onerror="document.title=1"></bdi><script>alert(1)</script>'

ADULT = [{"attribute": "age", "op": ">=", "value": 18}]
HOUR = 3_600_000

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET.split(), "--disable-sync"])


@contextmanager
def visit(browser, site, channel, width=1300, url=None, **options):
    """Fails on any script error, breach of the content policy, or call to another server."""
    faults, url = [], url or site.url
    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Failed to load resource" in note.text or faults.append(note.text))
        page.on("request", lambda call: call.url.startswith(url) or faults.append(call.url))
        page.goto(f"{url}/?channel={channel}")
        yield page
    assert not faults


def row(page, action_id):
    return page.locator("#rows tr", has=page.get_by_role("link", name=action_id, exact=True))


def cell(page, action_id, label):
    return row(page, action_id).locator(f'[data-label="{label}"]')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def explain(page, customer="someone", offer="", **attributes):
    for label, text in {"Customer": customer, "About one action (optional)": offer, **attributes}.items():
        page.locator("#why").get_by_label(label, exact=True).fill(text)
    press(page, "Explain")
    return page.locator("#explanation")


def refreshed(page, times=2):
    """The answer before the last has surely been drawn."""
    for _ in range(times):
        page.wait_for_event("response", lambda answer: "/state?" in answer.url)


def test_figures_follow_the_engine_and_only_actions_on_offer_compete(browser, site):
    channel = site.new_channel("outbound", actions=5, budget={"max": 50, "period": "1d"})
    poor, good, ended, coming, spent = (f"{channel}-{n}" for n in range(5))
    site.set_action(good, {"eligibility": ADULT})
    for name, fields in (
        (ended, {"ends_at": now_ms() - HOUR}),
        (coming, {"starts_at": now_ms() + HOUR}),
        (spent, {"budget.max": 1}),
    ):
        site.set_action(name, fields | {"value": 1_000})
    with visit(browser, site, channel) as page:
        expect(page.locator("#traffic")).to_contain_text("No impressions")
        site.decide(
            [request(channel, n, candidates=[good if n else spent], attributes={"age": 30}) for n in range(8)]
        )
        site.record_impressions([event(good if n % 4 else poor, n) for n in range(200)])
        site.record_responses([event(good, n, outcome="positive") for n in range(1, 200, 4)])

        for label, text in {
            "Shown": "150",
            "Positives": "50",
            "Pending": "100",
            "Share": "75%",
            "Chance of best": ">99%",
            "Maturity": "50 of 200",
            "Budget used": "7 of 50 a day",
        }.items():
            expect(cell(page, good, label)).to_have_text(text)
        expect(row(page, good)).to_contain_text("if age >= 18")
        for name, label in ((ended, "Ended"), (coming, "Not started"), (spent, "Budget used up")):
            expect(row(page, name).locator(".pill")).to_have_text(label)
            expect(cell(page, name, "Chance of best")).to_have_text("\N{EN DASH}")
        expect(page.locator("#beliefs .density")).to_have_count(5)
        expect(page.locator("#traffic .band").first).to_be_visible()

        site.retire(poor)
        expect(row(page, poor)).to_have_count(0)
        expect(page.locator("#figures .card").first).to_contain_text("200of 4 actions")


def test_refused_messages_are_a_warning_and_their_count_goes_on(browser, site):
    with visit(browser, site, site.new_channel()) as page:
        assert site.post("/v1/impressions", [event("gold-crad", n) for n in range(300)]).status == 422
        expect(page.locator("#needs")).to_contain_text(re.compile(r"over HTTP.*'gold-crad' has not been put"))
        site.writer.send(Records("responses", [b"not json"] * 10_500))
        expect(page.locator("#needs")).to_contain_text(re.compile(r"About 10,\d\d\d messages were refused"))
        expect(page.locator(".facts div", has_text="In all").locator("dd")).to_have_text(
            re.compile(r"about 10,[5-9]")
        )
        expect(page.locator("#verdict")).to_have_text("Warnings")


def test_from_an_empty_page_to_money_through_a_restart_and_a_lost_learner(browser, engine_broker, tmp_path):
    with (
        Site(
            engine_broker, tmp_path, role=["decide", "outbound"], holdout_share=0.3, predictors="all"
        ) as site,
        LocalWorker(engine_broker, site.prefix, tmp_path / "learner", role=["learn", "train"]) as learner,
    ):
        with visit(browser, site, "") as page:
            press(page, "Add your first action")
            page.get_by_label("Name").fill("first")
            page.locator("#editor").get_by_label("Channel").fill("app")
            press(page, "Review")
            assert not site.actions()
            press(page, "Save")
            expect(page.get_by_role("heading", name="first")).to_be_visible()
        shop = Shop(site)
        shop.put("a", "b", "c", attribution=True, product_id="cards")
        site.record_impressions([event("a", "old", time=now_ms() - 5 * HOUR)])
        shop.play(2, 3_000)
        site.record_responses(
            {"customer_id": own.customer_id, "product_id": "cards", "time": now_ms(), "value": 10}
            for own in shop.ask(shop.customers(900))
            if own.actions
        )
        site.sync()
        site.restart()

        with visit(browser, site, "web") as page:
            gain = site.gains()["holdout"]
            expect(page.locator("#gain-cards .better")).to_contain_text(
                f"Over doing nothing{gain.total:+,.0f}95% interval {gain.total_low:+,.0f}"
            )
            page.get_by_label("24 h").check()
            expect(page.locator("#traffic .band").first).to_be_visible()
            for role in ("Learning", "Deciding"):
                expect(page.locator(".facts div", has_text=role).locator("dd")).to_have_text("1")
            expect(explain(page, "customer-1", "a", segment="a")).to_contain_text("segment raises the odds")

            row(page, "a").get_by_role("link").click()
            expect(
                page.locator("#likes li", has=page.locator(".more"), has_text=re.compile("^a"))
            ).to_have_count(1)
            expect(page.locator("#trend .day").last).to_be_attached()
            page.get_by_role("link", name="cards").click()
            expect(page.locator("#members a")).to_have_text(["a", "b", "c"])
            press(page, "Pause cards")
            expect(page.locator("#members .pill")).to_have_text(["Product paused"] * 3)

            expect(page.get_by_role("alert")).to_be_hidden()
            learner.kill()
            expect(page.get_by_role("alert")).to_contain_text("These figures are out of date")
            expect(page.locator("#verdict")).to_have_text("Out of date")


def test_offline_it_says_so_its_age_goes_on_and_no_rows_stand_under_another_tab(browser, site):
    channel, other = site.new_channel(), site.new_channel()
    with visit(browser, site, channel) as page:
        expect(page.locator("#checked")).to_contain_text("ago")
        page.context.set_offline(True)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page.locator("#checked")).not_to_have_text(page.locator("#checked").inner_text())

        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#notice")).to_have_text(re.compile("Could not confirm.*does not answer"))
        expect(page.locator("#notice")).to_be_in_viewport()
        page.get_by_role("radio", name=other).check()
        expect(page.locator("#rows")).to_be_hidden()
        page.context.set_offline(False)
        expect(row(page, f"{other}-0")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("direction", ["inbound", "outbound"])
def test_why_explains_and_leaves_no_trace(browser, site, direction):
    other, budget = site.new_channel(), {"max": 1} if direction == "outbound" else None
    channel = site.new_channel(direction, actions=12, eligibility=ADULT, budget=budget)
    site.suppress([{"customer_id": "left", "channel": channel}])
    with visit(browser, site, channel) as page:
        answer = explain(page, "private-id", age="12")
        answer.locator("summary").click()
        expect(answer.locator("li").last).to_have_text(f"{channel}-11 age >= 18, but age is 12")
        expect(explain(page, age="old")).to_contain_text("Age must be a number")
        expect(explain(page, "left ", age="30")).to_contain_text("No offer: the customer has opted out")
        expect(explain(page, "private-id", f"{channel}-7")).to_contain_text(f"{channel}-7 is allowed")
        expect(answer).to_contain_text("would be offered")
        site.pause(f"{channel}-7")
        expect(answer).to_be_empty()
        expect(explain(page, "private-id", f"{channel}-7")).to_contain_text("cannot be offered: paused")

        real = site.post("/v1/decide", request(channel, attributes={"age": 30})).body
        if budget:
            site.configure(contact_limit=f"{channel}:1/7d")
            refreshed(page)
            expect(explain(page, real["customer_id"])).to_contain_text("at the contact limit")
            expect(explain(page, "private-id", real["actions"][0]["action_id"])).to_contain_text(
                "budget is used up"
            )
        page.get_by_role("radio", name=other).check()
        expect(row(page, f"{other}-0")).to_be_visible()
        expect(answer).to_be_empty()
    assert real["actions"] and site.wait_for(lambda: site.logged(channel)) == [real]
    stored = read_all(site.cluster, "requests", "outbound", "replies", "decisions", "offers", "commitments")
    assert not any(b"private-id" in record.value() for record in stored)


def test_an_action_is_added_and_edited_and_the_change_is_shown_first(browser, site):
    channel, nested = (
        site.new_channel("outbound"),
        {"any": [{"attribute": "vip", "op": "=", "value": True}, *ADULT]},
    )
    name = f"{channel}-new"
    with visit(browser, site, channel) as page:
        editor = page.locator("#editor")
        expect(page.locator("#rows tr")).to_have_count(1)
        press(page, "New action")
        for label, text in {
            "Name": f"{channel}-0",
            "Value of a positive": "40",
            "Budget: the most offers": "500",
        }.items():
            editor.get_by_label(label).fill(text)
        editor.get_by_label("Budget period").select_option("a week")
        press(page, "Add a rule")
        page.keyboard.type("age")
        editor.get_by_label("Comparison").select_option("is at least")
        for label, text, said in (
            ("Compared with", "adult", "the rule on age needs a number"),
            ("Compared with", "18", "there is already an action"),
        ):
            editor.get_by_label(label).fill(text)
            press(page, "Review")
            expect(editor.get_by_role("alert")).to_contain_text(said)
        editor.get_by_label("Name").fill(f"{name} ")
        press(page, "Review")
        expect(page.locator("#edit-review")).to_contain_text("Rules age >= 18")
        press(page, "Save")
        expect(page.locator("#terms")).to_contain_text("0 of 500 a week")
        added = site.actions()[name]
        assert (added.direction, added.value, added.budget.period, added.eligibility[0].value) == (
            "outbound",
            40,
            "7d",
            18,
        )

        site.set_action(name, {"eligibility": [nested]})
        expect(page.locator("#history")).to_contain_text("vip = true or age >= 18")
        press(page, "Edit")
        editor.get_by_label("Starts").fill("2099-02-01T00:00")
        editor.get_by_label("Ends").fill("2099-01-01T00:00")
        press(page, "Review")
        expect(editor.get_by_role("alert")).to_have_text("Not saved: the end must be after the start.")
        editor.get_by_label("Starts").fill("")
        editor.get_by_label("Value of a positive").fill("55")
        press(page, "Review")
        expect(page.locator("#edit-review")).to_contain_text("Value 40.0 → 55.0")
        site.set_action(name, {"value": 41, "weight": 2})
        press(page, "Save")
        expect(editor.get_by_role("alert")).to_contain_text("someone else has changed it")
        press(page, "Review")
        press(page, "Save")
        expect(page.locator("#terms")).to_contain_text("55, with a weight of 2")
    assert len(site.actions()[name].eligibility[0].any) == 2 and site.actions()[name].ends_at


def test_search_filters_and_back(browser, site):
    channel, other = site.new_channel(actions=2), site.new_channel()
    site.put_actions(
        {"action_id": f"Café-{own}", "channel": own, "direction": "inbound"} for own in (channel, other)
    )
    site.pause(f"{channel}-1")
    with visit(browser, site, channel) as page:
        names = page.locator("#rows a")
        page.get_by_label("Which actions").select_option("Paused")
        expect(names).to_have_text([f"{channel}-1"])
        page.get_by_label("Which actions").select_option("All but retired")
        page.get_by_label("Find an action on this channel").fill("cafe")
        expect(names).to_have_text([f"Café-{channel}"])
        page.locator("#elsewhere").get_by_role("link", name=other).click()
        expect(names).to_have_text([f"Café-{other}"])
        page.goto("about:blank")
        for own in (other, channel):
            page.go_back()
            expect(names).to_have_text([f"Café-{own}"])
            expect(page.get_by_role("radio", name=own)).to_be_checked()
            expect(page.locator("#search")).to_have_value("cafe")


def test_a_refresh_keeps_selected_text_a_resting_pointer_hides_nothing_and_two_clicks_are_one(browser, site):
    channel = site.new_channel()
    name = f"{channel}-0"
    with visit(browser, site, channel) as page:
        row(page, name).get_by_role("link").select_text()
        site.record_impressions([event(name)])
        expect(cell(page, name, "Shown")).to_have_text("1")
        assert page.evaluate("getSelection().toString()") == name

        row(page, name).hover()
        site.put_actions([{"action_id": f"{channel}-late", "channel": channel, "direction": "inbound"}])
        expect(page.locator("#rows a")).to_have_text([name, f"{channel}-late"])

        button = row(page, name).get_by_role("button")
        # A script keeps the clicks 300 ms apart on a busy machine too.
        busy = button.evaluate("""async own => {
            own.click();
            const text = own.textContent;
            await new Promise(done => setTimeout(done, 300));
            own.click();
            return text;
        }""")
        expect(button).to_have_text("Resume")
        expect(button).to_be_enabled()
        assert (busy, site.actions()[name].status) == ("Saving…", "paused")


def test_a_thousand_actions_by_keyboard_alone(browser, site):
    *_, channel = (site.new_channel(actions=actions) for actions in [1] * 11 + [1_000])
    with visit(browser, site, channel, color_scheme="dark") as page:

        def tab_to(selector):
            for _ in range(80):
                page.keyboard.press("Tab")
                if page.locator(f"{selector}:focus").count():
                    return page.locator(":focus")
            raise AssertionError(f"Tab does not reach {selector}")

        expect(page.locator("#range")).to_have_text("1\N{EN DASH}20 of 1,000")
        button = tab_to("#rows button")
        name = button.get_attribute("value")
        for key, then, status in (("Enter", "Resume", "paused"), ("Space", "Pause", "active")):
            page.keyboard.press(key)
            expect(button).to_have_accessible_name(f"{then} {name}")  # it stays, though it may now rank last
            expect(button).to_be_enabled()
            assert site.actions()[name].status == status

        tab_to("#next").press("Enter")
        expect(page.locator("#range")).to_have_text("21\N{EN DASH}40 of 1,000")
        tab_to("[name=customer]")
        page.keyboard.type("someone\n")
        expect(page.locator("#explanation .ranking li")).to_have_count(5)
        tab_to("#search")
        page.keyboard.type(f"{channel[-3:]}-987")
        expect(page.locator("#rows th")).to_have_text([f"{channel}-987"])
        tab_to("#rows a").press("Enter")
        expect(page.locator("#subject")).to_be_focused()
        tab_to("[data-edit=current]").press("Enter")
        tab_to("[name=value]")
        page.keyboard.type("7\n")
        expect(page.locator("#edit-submit")).to_have_text("Save")
        expect(page.locator("#edit-submit")).to_be_enabled()
        page.keyboard.press("Enter")
        expect(page.locator("#terms")).to_contain_text("Value of a positive7")


@pytest.mark.parametrize("width", [320, 1200])
def test_markup_in_names_stays_text_and_long_names_are_whole_and_fit_the_screen(browser, site, width):
    channel, name = f"{MARKUP}{width}", f"{MARKUP}{width}".ljust(256, "W")
    rule = {"attribute": MARKUP, "op": "not_contains", "value": MARKUP}
    fields = {"direction": "outbound", "min_reach": 1, "product_id": MARKUP, "eligibility": [rule]}
    site.put_actions([{"action_id": name, "channel": channel, **fields}])
    with visit(browser, site, "", width) as page:

        def assert_plain_and_whole():
            assert page.locator("main img, main script, dialog img").count() == 0
            assert page.locator("html").evaluate("page => page.scrollWidth") <= width
            assert page.locator("bdi:visible").evaluate_all(
                "all => all.every(own => own.getBoundingClientRect().right <= innerWidth)"
            )

        page.get_by_role("radio", name=channel).check()
        expect(page.locator("#rows a")).to_have_text([name])
        expect(page.locator("#legend")).to_have_text(name)
        expect(explain(page)).to_contain_text(f"{name} would be offered")
        assert_plain_and_whole()
        page.locator("#rows a").click()
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#notice")).to_have_text(f"{name} is paused.")
        expect(page.locator("#history")).to_contain_text("active → paused")
        press(page, "Edit")
        assert_plain_and_whole()


@contextmanager
def tls_proxy(site):
    """It serves the site under /engine/, by another name, as a company's gateway would."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            behind = http.client.HTTPConnection("127.0.0.1", site.port, timeout=30)
            behind.request(
                self.command, self.path.removeprefix("/engine"), body, dict(self.headers) | {"Host": "engine"}
            )
            answer = behind.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
            behind.close()

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("localhost").configure_cert(context)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"https://localhost:{proxy.server_port}/engine"
        proxy.shutdown()


def test_behind_a_tls_proxy_the_browser_asks_for_the_token_as_a_password(browser, locked_site):
    with tls_proxy(locked_site) as url:

        def given(password):
            login = {"username": "", "password": password}
            return visit(browser, locked_site, "", url=url, ignore_https_errors=True, http_credentials=login)

        with given("wrong") as page:
            expect(page.locator("body")).to_contain_text("give it as the password")
        locked_site.put_actions([{"action_id": "guarded", "channel": "web", "direction": "inbound"}])
        with given(locked_site.worker.settings["http_token"]) as page:
            expect(page.locator("#needs")).to_contain_text("No worker runs learn")
            page.get_by_role("link", name="guarded").click()
            press(page, "Pause guarded")
            expect(page.locator("#notice")).to_have_text("guarded is paused.")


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
