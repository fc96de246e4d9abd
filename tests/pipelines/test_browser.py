"""An operator's morning, in Chromium: what failed and where, accepting it, why a model won, and quality over nights."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import dagster as dg
import polars as pl
import pytest
import yaml
from observe import ask, eventually, post, served
from planted import two_genres, write_project
from playwright.sync_api import expect, sync_playwright
from servers import free_ports
from shop_nights import shop_log

from thawline.pipelines.instance import open_instance

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=90_000)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("THAWLINE_TEST_SERVERS") == "required" else pytest.skip)("Chromium is missing")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[ONLY_LOOPBACK])
        page = browser.new_page(viewport={"width": 1500, "height": 1100})
        page.set_default_timeout(90_000)
        yield page
        if folder := os.environ.get("THAWLINE_TEST_SCREENSHOTS"):
            page.screenshot(path=Path(folder, "last.png"))


@contextmanager
def uis(project):
    dagster, mlflow = map(str, free_ports(2))
    command = [
        Path(sys.executable).with_name("thawline"),
        "ui",
        project,
        "--dagster-port",
        dagster,
        "--mlflow-port",
        mlflow,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            yield [ui.stdout.readline().split()[1] for _ in range(2)]
        finally:
            ui.send_signal(signal.SIGINT)


def shows(page, text):
    expect(page.get_by_text(re.compile(text)).first).to_be_visible()


@pytest.mark.server
def test_an_operator_can_do_it_all_from_dagster_and_mlflow(page, thawline, tmp_path, monkeypatch):
    monkeypatch.setenv("THAWLINE_HOME", str(tmp_path / "home"))
    log = {"path": "*.csv", "user": "user", "item": "item", "time": "time"}
    project = tmp_path / "shop.yaml"
    project.write_text(yaml.safe_dump({"name": "shop", "interactions": log, "models": {"ease": {}}}))
    for day in range(43):
        rows = shop_log().filter(day=day).select("user", "item", "time")
        rows.with_columns(pl.col("user") + (".0" if day == 42 else "")).write_csv(tmp_path / f"{day:03}.csv")
        if day >= 40:
            thawline("run", project, status=2 if day == 42 else 0)

    with uis(project) as (dagster, mlflow), open_instance() as instance:
        page.goto(f"{dagster}/assets/shop/recommendations?view=checks&checkDetail=no_new_damage")
        shows(page, r"042\.csv is set aside: .* written differently.* launch the job accept_shop")

        page.goto(f"{dagster}/locations/thawline.pipelines.definitions/jobs/accept_shop")
        page.get_by_role("button", name=re.compile("Materialize all")).click()
        accepting = dg.RunsFilter(job_name="accept_shop")
        eventually(lambda: any(run.is_finished for run in instance.get_runs(accepting)), 180)
        page.goto(f"{dagster}/assets/shop/interactions?view=checks&checkDetail=loads")
        shows(page, r"Accepted: 042\.csv")

        page.goto(f"{dagster}/assets/shop/champion")
        shows(page, "has the best Recall@10 over all users on validation")
        shows(page, "Promoted version")
        expect(page.get_by_role("link", name=f"{mlflow.partition('/#')[0]}/#/models/shop").first).to_be_visible()

        page.goto(f"{dagster}/assets/shop/live_quality")
        shows(page, "users who came after it")
        series = page.get_by_role("link", name=re.compile("model-metrics")).first.get_attribute("href")
        page.get_by_role("button", name="Plots").click()
        expect(page.locator("canvas").first).to_be_visible()

        page.goto(mlflow)
        shows(page, r"ease \d{4}-\d\d-\d\d v\d")
        page.goto(series)
        shows(page, "^(live/)?value$")


@pytest.mark.server
def test_the_examples_on_the_docs_page_store_and_count_nothing(page, home, thawline, tmp_path):
    project = write_project(tmp_path / "export", two_genres(), models={"popularity": {}})
    thawline("run", project)
    with served(project) as client:
        for path in client.get("/openapi.json").json()["paths"].keys() - {"/health", "/metrics"}:
            page.goto(f"{client.base_url}/docs")
            page.locator(f".opblock-summary-path[data-path='{path}']").click()
            page.get_by_role("button", name="Try it out").click()
            page.get_by_role("button", name="Execute").click()
            expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("200")
            expect(page.locator(".curl-command")).not_to_contain_text("Dry-Run")
        assert not re.search(r"^thawline_(lists|posted)_total\{", client.get("/metrics").text, re.MULTILINE)
        ask(client, users=["customer"])
        post(client, events=[{"user": "customer", "item": "jazz-1"}])
        client.server.terminate()
        client.server.wait()
    assert thawline("sql", project, 'SELECT DISTINCT "user" FROM served').table["user"].to_list() == ["customer"]
    assert thawline("sql", project, "SELECT count(*) FROM posted_events").table.item() == "1"


def test_the_report_keeps_titles_as_text_loads_nothing_and_fits_a_phone(page, home, thawline, tmp_path):
    tables, title = two_genres(timed=True), "<img src=x onerror=alert(1)><script>alert(1)</script>" + "W" * 90
    thawline("run", write_project(tmp_path, replace(tables, items=tables.items.with_columns(title=pl.lit(title)))))
    thawline("report", "records", "--out", "page.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator("#lift .headline")).to_contain_text("of what people go on to choose")
    expect(page.locator("#samples li bdi").first).to_have_text(title)
    assert (len(requests), page.locator("img, script").count()) == (1, 0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
