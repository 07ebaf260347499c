import shutil
from types import SimpleNamespace

import pytest

from ctr_dask.cluster import dashboard
from ctr_dask.cluster.session import open_session
from ctr_dask.settings.cluster import ClusterSettings


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[offline])
        yield browser.new_page()
        browser.close()


def test_the_page_follows_a_run_and_leads_to_dasks_own(page):
    from playwright.sync_api import expect

    def shows(selector, text):
        expect(page.locator(selector)).to_contain_text(text, timeout=30_000)

    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    with open_session(ClusterSettings(dashboard="127.0.0.1:0", progress="none")) as session:
        page.goto(session.dashboard_url)
        with session.stage("<b>encode</b>"):
            shows("#stage", "<b>encode</b>")
        with session.stage("train", rows=4_000_000) as stage:
            for loss in (0.52, 0.4712):
                stage.advance(1_000_000, loss, 0.5689)
                shows("#loss", f"{loss:.4f}")
            shows("#baseline", "0.5689")
            shows("#stages", "2,000,000")
            shows("#left", " s")
            shows("#rate", ",")
            assert len(page.locator("#loss-line").get_attribute("points").split()) == 2
        assert all(url.startswith(session.dashboard_url) for url in requests)

        dasks = page.context.browser.new_page()
        dasks.goto(page.get_by_role("link").evaluate("link => link.href"))
        # Bokeh draws only once its websocket is accepted.
        expect(dasks.locator("canvas").first).to_be_attached(timeout=30_000)
    shows("#status", "stopped")
    shows("#loss", "0.4712")
    assert errors == []


def test_the_scheduler_keeps_a_bounded_history():
    plugin = dashboard.ProgressPage()
    plugin.scheduler = SimpleNamespace(workers={})

    def report(name, state, seconds):
        stages = [{"log_loss": 1 / seconds, "baseline": 1}]
        message = {"name": name, "client": name, "state": state, "seconds": seconds}
        plugin.log_event(dashboard.TOPIC, {**message, "stages": stages})

    for seconds in range(1, 5000):
        report("long", "running", seconds)
        report(f"short-{seconds}", "done", 1)
    assert len(plugin.runs) == 1 + dashboard.KEPT_RUNS
    losses = plugin.runs["long"]["losses"]
    assert len(losses) <= dashboard.KEPT_POINTS and losses[0][0] == 1 and losses[-1][0] > 4950
    plugin.remove_client(plugin.scheduler, "long")
    assert plugin.runs["long"]["state"] == "lost"
