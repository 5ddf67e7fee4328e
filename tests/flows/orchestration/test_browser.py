"""A user's way through the Prefect UI and the Dask dashboard, in Chromium.

The manual's pictures are its screenshots: `SCREENSHOTS=docs/images pytest tests/flows/test_browser.py`.
"""

import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.flows.harness import TIMEOUT, Harness, until
from tests.project import Project
from tidemill_flows.regions import write_regions

pytestmark = pytest.mark.slow

CONFIG = """
name = "regions"
store = "job.store"
data = {train = ["incoming"], target = [2, 3, 4]}
model = {hidden = [64, 64]}
training = {epochs = 5, batch_size = 1024, shards = 2}
retrain = {settle_seconds = 0}
cluster = {workers = 2, device = "cpu"}
"""
EPOCHS = 1200
WORKERS_WITH_LEGS = """
const {data} = [...Bokeh.documents[0].all_models].find(model => model.data?.worker_thread);
new Set(data.worker.filter((_, index) => data.name[index] == "train")).size
"""


@pytest.fixture
def window():
    """It reaches nothing beyond this machine."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=1000 * TIMEOUT)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        context = browser.new_context(viewport={"width": 1280, "height": 800})
        context.set_default_timeout(1000 * TIMEOUT)
        context.route(
            lambda url: urlsplit(url).hostname not in ("127.0.0.1", None), lambda route: route.abort()
        )
        yield context


def test_log_in_start_a_run_watch_its_legs_and_read_its_report(window, home, tmp_path):
    def photograph(page, name, height, seconds=3):
        if folder := os.environ.get("SCREENSHOTS"):
            page.set_viewport_size({"width": 1280, "height": height})
            page.wait_for_timeout(1000 * seconds)
            page.screenshot(path=Path(folder, f"{name}.png"))

    project = Project(tmp_path / "regions")
    project.config_path.write_text(CONFIG)
    write_regions(project.incoming / "first.csv", 50_000, 1)
    with Harness(project) as harness:
        dashboard, page = window.new_page(), window.new_page()
        dashboard.goto(harness.dashboard)
        page.goto(harness.ui)
        page.get_by_placeholder("admin:pass").fill(harness.api.password)
        page.get_by_role("button", name="Login").click()
        page.get_by_role("link", name="Deployments").click()
        page.get_by_role("row").filter(has_text="train").get_by_role("link", name="regions").click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_text("Custom run").click()
        page.get_by_label("Epochs").fill(str(EPOCHS))
        photograph(page, "form", 760)
        page.get_by_role("button", name="Submit").click()
        page.get_by_role("link", name="View run").click()

        (run,) = (each["id"] for each in harness.api.runs("train/regions"))
        until(lambda: dashboard.evaluate(f"{{{WORKERS_WITH_LEGS}}}") == 2)
        assert harness.api.state(run)["type"] == "RUNNING"
        photograph(dashboard, "dashboard", 860, seconds=11)
        assert harness.api.end(run)["name"] == "Promoted"
        assert project.ledger().version(1).details["steps"] == EPOCHS * 44

        page.reload()
        expect(page.get_by_text("Promoted").first).to_be_visible()
        expect(page.get_by_text("Version 1 is live").first).to_be_visible()
        photograph(page, "run", 580)
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report-regions").first.click()
        for chart in ("Learned regions", "Confusion"):
            expect(page.get_by_role("img", name=chart)).to_be_visible()
            expect(page.get_by_role("img", name=chart)).not_to_have_js_property("naturalWidth", 0)
        photograph(page, "report", 1200)
