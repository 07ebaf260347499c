import re
import shutil
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.request import urlopen

import dask
import pytest
from distributed import Client, LocalCluster

from ctr_dask import run
from ctr_dask.cluster import dashboard
from ctr_dask.cluster.progress import Outlook, Stage
from ctr_dask.cluster.session import Session, open_session
from ctr_dask.settings.cluster import ClusterSettings
from ctr_dask.training.learner import Learner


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
            shows("#left", "at least")
            shows("#rate", ",")
            assert len(page.locator("#chart .loss").get_attribute("points").split()) == 2
        for epoch, loss in enumerate([0.46, 0.48], start=1):
            session.outlook.begin_epoch(epoch, 3)
            session.outlook.end_epoch([loss, 0.9])
        with session.stage("train"):
            shows("#detail", "epoch 2 of up to 3")
            shows("#validation", "0.4800")
            shows("#trend", "worse than epoch 1")
        session.outlook.report = "/out/report.html"
        assert all(url.startswith(session.dashboard_url) for url in requests)

        dasks = page.context.browser.new_page()
        dasks.goto(page.get_by_role("link").evaluate("link => link.href"))
        # Bokeh draws only once its websocket is accepted.
        expect(dasks.locator("canvas").first).to_be_attached(timeout=30_000)
    shows("#outcome", "has finished. Its report is /out/report.html")
    shows("#loss", "0.4712")
    assert errors == []


def test_an_interruption_is_told_from_a_finish(page):
    from playwright.sync_api import expect

    settings = ClusterSettings(dashboard="127.0.0.1:0", progress="none")
    with pytest.raises(KeyboardInterrupt), open_session(settings) as session:
        page.goto(session.dashboard_url)
        expect(page.locator("#status")).to_contain_text("Running", timeout=30_000)
        raise KeyboardInterrupt
    expect(page.locator("#status")).to_contain_text("Interrupted")


def test_the_link_follows_dasks_setting():
    link = {"distributed.dashboard.link": "/user/ann/proxy/{port}/status"}
    with dask.config.set(link), open_session(ClusterSettings(progress="none")) as session:
        assert re.fullmatch(r"/user/ann/proxy/\d+/ctr-dask", session.dashboard_url)


def test_the_time_left_covers_the_epochs_to_come(monkeypatch):
    monkeypatch.setattr(Stage, "seconds", 10.0)
    stage, outlook = Stage("train", 100, lambda _: None), Outlook(one_training=True)
    stage.advance(25)
    outlook.begin_epoch(1, 3)
    assert outlook.time_left([stage]) == ("up to", 30 + 2 * 44 + 8)


@pytest.mark.parametrize("joined", [False, True])
def test_each_of_dasks_pages_opens_during_a_run(joined, log, monkeypatch):
    opened, real = {}, Learner.learn
    paths = ["status", "workers", "tasks", "system", "profile", "graph", "groups", "info"]

    def learn(self, block, step, *args):
        if step == 3 and not opened:
            opened.update({path: urlopen(f"{sites[0]}/{path}").status for path in paths})
        return real(self, block, step, *args)

    def say(self, text):
        sites.extend(re.findall("Dashboard: (.*)/ctr-dask", text))

    sites = []
    monkeypatch.setattr(Learner, "learn", learn)
    monkeypatch.setattr(Session, "say", say)
    with ExitStack() as stack:
        if joined:
            place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
            options = {"processes": False, "scheduler_kwargs": {"http_prefix": "/hub"}, **place}
            cluster = stack.enter_context(LocalCluster(1, threads_per_worker=2, **options))
            stack.enter_context(Client(cluster.scheduler_address))
        run(log, rows=6000, train={"epochs": 1}, cluster={"dashboard": "127.0.0.1:0"})
    assert opened == dict.fromkeys(paths, 200) and sites[0].endswith("/hub") == joined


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
