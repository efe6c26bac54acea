"""Each page and action in headless Chromium, against `loglip serve --http`. A console error fails the test."""

import contextlib
import http.server
import re
import shutil
import threading
import urllib.parse

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

import loglip
from loglip_server.web.forms import build_configuration_url
from tests.web.helpers import MARKUP, READ_TOKEN, TOKEN, serve_in_process, start_web_server
from tests.web.studies import create_pruning_study, create_reactor_study, create_square_study

pytestmark = pytest.mark.external

TIMEOUT_MS = 60_000
RUN_AXE_SCRIPT = "async (options) => (await axe.run({...options, preload: false})).violations"
STYLE_RULES = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]  # They depend on theme or width.
PHONE, DESKTOP = {"width": 375, "height": 740}, {"width": 1280, "height": 800}


class Site:
    """A server that a test may restart, and an SDK client of it."""

    def __init__(self, store):
        self._store, self.server = store, start_web_server(store)
        self.client, self.url = loglip.connect(self.server.lines[0]), f"http://{self.server.lines[1]}"

    def restart(self):
        self.server = start_web_server(self._store, addresses=self.server.lines)

    def build_url(self, path, **query):
        return f"{self.url}{path}?{urllib.parse.urlencode(query)}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site") / "studies.db")
    with site.client:
        yield site
    site.server.kill()


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        assert chromium, "chromium is not on the PATH"
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def console_errors():
    errors = []
    yield errors
    assert not errors


@pytest.fixture
def page(browser, console_errors):
    with contextlib.closing(browser.new_page(viewport=DESKTOP)) as page:
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
        page.on("pageerror", lambda error: console_errors.append(str(error)))
        yield page


def check_accessibility(page):
    """Check the open page in the light theme at desktop width, and in the dark theme at phone width."""
    page.evaluate(Axe().axe_script)
    for color_scheme, viewport, options in ("dark", PHONE, {"runOnly": STYLE_RULES}), ("light", DESKTOP, {}):
        page.emulate_media(color_scheme=color_scheme)
        page.set_viewport_size(viewport)
        violations = page.evaluate(RUN_AXE_SCRIPT, options | {"resultTypes": ["violations"]})
        serious = [
            (each["id"], each["nodes"][0]["html"]) for each in violations if each["impact"] in ("serious", "critical")
        ]
        assert not serious, (page.url, color_scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], page.url


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("navigation", name="Study").get_by_role("link", name=name, exact=True).click()
    expect(page.locator("[aria-current]")).to_have_text(name)
    page.wait_for_load_state()


def test_study_is_created_and_run_from_keyboard(page, site):
    page.goto(site.url)
    page.get_by_role("link", name="New study").press("Enter")
    page.wait_for_url("**/new")
    page.get_by_label("Study name").focus()
    # A newline presses Enter, and a tab moves to the next field.
    for character in "bread\t6\theat\t\t180\thot\t\t\t\t\t\nflour\tC\trye, wheat\t\t\t\tMa\ttaste\n":
        page.keyboard.press({"\t": "Tab", "\n": "Enter"}.get(character, character))
    expect(page.get_by_role("alert").filter(has_text="'hot' is not a number")).to_be_visible()
    check_accessibility(page)
    page.get_by_label("To", exact=True).first.fill("240")
    page.keyboard.press("Enter")
    page.wait_for_url("**/study/results?name=bread")
    study = site.client.study("bread")
    assert dict(study.spec.space) == {"heat": loglip.Float(180, 240), "flour": loglip.Choice(["rye", "wheat"])}

    page.get_by_label("Number of trials").press("Enter")
    expect(page.locator(".pending")).to_have_count(4)
    expect(page.locator("form[inert]")).to_have_count(0)
    page.get_by_role("group", name="Trial 3").get_by_role("button", name="Return").press("Enter")
    expect(page.get_by_role("group", name="Trial 3")).to_contain_text("back in the queue")
    page.get_by_role("group", name="Trial 0").get_by_label("taste").fill("7,5")
    page.get_by_role("group", name="Trial 1").get_by_label("why it failed").fill(MARKUP)
    check_accessibility(page)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Saved 2 results.")
    expect(page.locator(".pending")).to_have_count(2)
    assert [(record.reward, record.reason) for record in study.log()] == [(7.5, ""), (None, MARKUP)]
    open_tab(page, "Trials")
    expect(page.locator("#failures")).to_contain_text(MARKUP)
    expect(page.locator("#pending small").first).to_have_text(re.compile(r"^out for \d[\d,]* m?s"))


def test_overview_what_if_and_trials_of_constrained_study(page, site):
    study = create_reactor_study(site.client, "reactor", 24, outcome_constraints=["cost <= 30"])
    page.goto(site.url)
    page.get_by_label("Search by name").fill("REACT")
    expect(page.locator(".studies tbody tr")).to_have_count(1)
    expect(page.locator(".studies tbody")).to_contain_text(loglip.formatting.format_estimate(study.best()))
    check_accessibility(page)

    page.get_by_role("link", name="reactor").click()
    expect(page.locator("#summary")).to_contain_text("cost <= 30")
    for section in "progress", "effects", "map", "parallel":
        expect(page.locator(f"#{section} .panels svg").first).to_be_visible()
    page.get_by_label("Across").select_option("minutes")
    expect(page.locator("#map .label").first).to_have_text("minutes")
    check_accessibility(page)

    open_tab(page, "What if")
    page.get_by_label("temperature, slider").press("End")
    page.get_by_label("solvent").select_option(label="acetone")
    prediction = study.predict(study.best().params | {"temperature": 120, "solvent": "acetone"})
    expect(page.locator("#output-purity .value")).to_have_text(loglip.formatting.format_estimate(prediction))
    expect(page.locator("#output-cost .value")).to_contain_text("±")
    check_accessibility(page)

    open_tab(page, "Trials")
    page.get_by_role("link", name="purity").click()
    best = max((record for record in study.log() if record.reward is not None), key=lambda record: record.reward)
    expect(page.locator("#finished tbody th").first).to_have_text(f"Trial {best.number}")
    page.wait_for_load_state()
    page.get_by_label("State").select_option("failed")
    expect(page.locator("#finished tbody tr")).to_have_count(study.status().failed)
    expect(page.locator("#failures")).to_contain_text("The mixture boiled over")
    check_accessibility(page)


def test_pareto_point_opens_its_configuration(page, site):
    study = create_reactor_study(site.client, "front", 16, objectives={"purity": "maximize", "cost": "minimize"})
    page.goto(site.build_url("/study", name="front"))
    expect(page.locator("#model-age")).to_be_visible()
    check_accessibility(page)
    params = study.get_pareto_front()[0].params
    page.locator(f'#front svg a[href="{build_configuration_url("front", params)}"]').last.click()
    expect(page.locator("#output-cost .value")).to_be_visible()
    assert float(page.get_by_label("catalyst", exact=True).input_value()) == params["catalyst"]


def test_pruned_curves_and_conditional_parameter(page, site):
    assert create_pruning_study(site.client, "curves", 20).status().pruned
    page.goto(site.build_url("/study", name="curves"))
    expect(page.locator("#curves .panels svg")).to_be_visible()
    open_tab(page, "What if")
    for kind, inactive_count in ("None", 1), ("tuned", 0):
        page.get_by_label("kind").select_option(label=kind)
        expect(page.get_by_text("not used with these values")).to_have_count(inactive_count)
        expect(page.locator(".value")).to_be_visible()


def test_result_is_corrected_and_discarded(page, site, name):
    study = create_square_study(site.client, name, 3)
    page.goto(site.build_url("/study/trials", name=name))
    page.get_by_role("link", name="Trial 1").click()
    page.wait_for_url("**/study/trial?*")
    page.get_by_label("reward").fill("-0.125")
    click_button(page, "Correct result")
    expect(page.locator(".corrections tbody tr")).to_have_count(1)
    assert list(study.log())[1].reward == -0.125
    check_accessibility(page)
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Discard result")
    expect(page.locator("#trial .pill")).to_have_text("Discarded")
    assert study.status().discarded == 1


def test_settings_change_study_and_download_files(page, site, name):
    study = create_square_study(site.client, name, 3)
    page.goto(site.build_url("/study/settings", name=name))
    page.get_by_label("x, to").fill("2")
    page.get_by_label("Trials to add").fill("25")
    click_button(page, "Extend")
    expect(page.locator("#counts")).to_contain_text("3 of 75 trials")
    click_button(page, "Save ranges")
    expect(page.get_by_role("status")).to_contain_text("ranges were changed")
    assert site.client.study(name).spec.space["x"] == loglip.Float(0, 2)
    for button, state, max_exploration in ("Pause exploration", "Paused", 0), ("Resume exploration", "Idle", None):
        click_button(page, button)
        expect(page.locator("#study-heading .pill")).to_have_text(state)
        assert site.client.study(name).spec.max_exploration == max_exploration
    check_accessibility(page)
    files = {}
    for label in "Report", "Trials as CSV", "Checkpoint":
        with page.expect_download() as download:
            page.get_by_role("link", name=label).click()
        files[label] = download.value.path().read_bytes()
    assert b"Recommended configuration" in files["Report"]
    assert len(files["Trials as CSV"].splitlines()) == 1 + 3
    assert loglip.Study.restore(files["Checkpoint"]).best() == study.best()


def test_typed_input_survives_update_and_restart(page, site, name, console_errors):
    study = create_square_study(site.client, name, 0)
    first, second, third = study.ask_batch(3)
    page.goto(site.build_url("/study/results", name=name))
    field = page.get_by_role("group", name="Trial 1").get_by_label("reward")
    field.press_sequentially("0.2")
    study.tell(first, 1.0)
    expect(page.locator(".pending")).to_have_count(2)
    page.keyboard.type("5")
    expect(field).to_have_value("0.25")
    assert not console_errors

    site.server.kill()
    expect(page.locator("#stale")).to_contain_text("out of date")
    click_button(page, "Save results")
    expect(page.locator("#tell-error")).to_contain_text("did not respond")
    site.restart()
    expect(page.locator("#stale")).to_be_hidden()
    click_button(page, "Save results")
    expect(page.locator(".pending")).to_have_count(1)
    assert [(record.number, record.reward) for record in study.log()] == [(0, 1.0), (second.number, 0.25)]
    assert study.get_pending_trials() == [third]
    console_errors[:] = [error for error in console_errors if "net::ERR_" not in error]  # The requests of the outage.


def test_sign_in_read_only_and_sign_out(page, tmp_path):
    with serve_in_process(tmp_path / "studies.db", token=TOKEN, read_token=READ_TOKEN) as web:
        page.goto(f"http://{web.address}/new")
        page.get_by_label("Access token").fill("wrong")
        click_button(page, "Sign in")
        expect(page.locator(".error")).to_contain_text("did not accept")
        check_accessibility(page)
        page.get_by_label("Access token").fill(READ_TOKEN)
        click_button(page, "Sign in")
        expect(page.get_by_text("you cannot create a study")).to_be_visible()
        page.wait_for_load_state()
        click_button(page, "Sign out")
        page.wait_for_url("**/sign-in")
        page.get_by_label("Access token").fill(TOKEN)
        click_button(page, "Sign in")
        expect(page.get_by_role("link", name="New study")).to_be_visible()
        page.close()


def test_form_on_another_local_site_cannot_act(page, site, name, console_errors):
    study = create_square_study(site.client, name, 0)
    form = f'<form method="post" action="{site.build_url("/study/ask", name=name)}"><input name="count" value="1">'

    class FormHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + form.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FormHandler) as other_site:
        threading.Thread(target=other_site.serve_forever, args=(0.01,)).start()
        try:
            page.goto(f"http://127.0.0.1:{other_site.server_port}")
            with page.expect_response("**/study/ask?*") as response:
                page.locator("input").press("Enter")
        finally:
            other_site.shutdown()
    assert (response.value.status, study.status().pending) == (403, 0)
    page.close()
    console_errors.clear()  # The browser logs the status 403.
