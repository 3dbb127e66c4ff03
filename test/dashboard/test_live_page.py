"""The live page in Chromium, against the real server."""

import re
from urllib.parse import urlsplit

import pytest

from repair_racing.perception import DetectionResult
from support.browser import PHONE, has_horizontal_overflow, launch_browser, open_page
from support.dashboard_harness import run_dashboard

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def test_page_shows_repair_state_and_both_cars_and_applies_controls(browser):
    with run_dashboard() as dashboard, open_page(browser, dashboard.url) as page:
        repair_caption = page.locator("#panel-controller figcaption")
        expect(repair_caption).to_have_text("Repair: repairing (cyclegan)")
        expect(page.locator("#panel-blindness")).to_contain_text("dark, 100% confidence")
        expect(page.locator("#detector")).to_contain_text("distance from reference2.50")
        expect(page.locator("#panel-unprotected")).to_be_hidden()

        clean = DetectionResult(False, {"dark": 0.0, "fog": 0.0})
        dashboard.fields = {"detection": clean, "compare": True}
        expect(repair_caption).to_have_text("Repair: not needed")
        expect(page.locator("#reference-note")).to_contain_text("No reference")
        expect(page.locator("#panel-unprotected img")).to_have_js_property("naturalWidth", 160)
        expect(page.locator("#error-trace .protected")).to_have_attribute("d", re.compile(r"^M.*L"))
        expect(page.locator("#track .unprotected.crashes")).to_have_attribute("d", re.compile(r"^M"))

        dashboard.fields = {"detection": clean, "repair_method": "none", "stop_reason": "the camera is blind"}
        expect(repair_caption).to_have_text("Repair: off")
        expect(page.locator("#notice")).to_have_text("Stopped: the camera is blind")

        with page.expect_response("**/set"):
            page.get_by_label("controller", exact=True).select_option("<b>robust</b>")
        assert dashboard.values["controller"] == "<b>robust</b>"
        page.get_by_label("severity").fill("3")
        expect(page.get_by_role("alert")).to_have_text("severity=3.0 is too high")
        expect(page.get_by_label("severity")).to_have_value("1")
        dashboard.values["corruption"] = "fog"  # as after `ros2 param set`
        expect(page.get_by_label("corruption")).to_have_value("fog")


def test_phone_shows_stall_then_end_reason_then_new_race(browser):
    with run_dashboard() as first, open_page(browser, first.url, PHONE) as page:
        notice, figures = page.locator("#notice"), page.locator("#cars")
        controller = page.get_by_label("controller", exact=True)
        expect(figures).to_contain_text("1.34 m/s")
        first.fields = None
        expect(notice).to_contain_text("No frames for")
        expect(figures).to_have_css("opacity", "0.35")
        for target in (controller, page.locator("#probabilities")):
            target.scroll_into_view_if_needed()
            for element in (target, notice, page.locator("#panel-camera img")):
                expect(element).to_be_in_viewport(ratio=0.9)
        assert not has_horizontal_overflow(page)

        first.state.end_race("the <car> is stuck")
        expect(notice).to_have_text("The race has ended: the <car> is stuck")
        expect(controller).to_be_disabled()
        first.stop_server()
        with run_dashboard(urlsplit(first.url).port):
            expect(notice).to_have_text("")
            expect(controller).to_be_enabled()
            expect(figures).to_have_css("opacity", "1")
