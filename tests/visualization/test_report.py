from pathlib import Path
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

from patchprior import Table, compare, idealize, measure_recurrence, read_image
from patchprior.visualization.comparison import build_comparison_sections
from patchprior.visualization.report import Report, write_files
from tests.visualization.gestures import pinch_and_scroll

MARKUP_NAME = "=</script><img src=x onerror=alert(1)> $\\oops{$ 細胞"


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory, image_directory):
    images = {MARKUP_NAME: read_image(image_directory / "0.png")}
    comparison = compare(images, {MARKUP_NAME: "tv", "nlm": "nlm"}, 6, seeds=1)
    output_directory = tmp_path_factory.mktemp("report")
    report = Report(MARKUP_NAME, build_comparison_sections(comparison), MARKUP_NAME)
    write_files(output_directory, report.build_writers())
    return output_directory


def get_computed_styles(page, selector, property_name):
    script = "(elements, name) => elements.map(element => getComputedStyle(element)[name])"
    return page.locator(selector).evaluate_all(script, property_name)


def test_viewer_controls_update_all_panels_without_network_requests(page, report_directory):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((report_directory / "report.html").as_uri())
    viewports = page.locator(".viewport")

    page.locator("[name=mode]").select_option("slider")
    assert page.locator(".layer-label:visible").all_inner_texts() == ["Before", "After"] * 3
    page.locator(".divider").first.drag_to(viewports.first, target_position={"x": 1, "y": 50})
    assert set(get_computed_styles(page, ".panels .result-layer", "clipPath")) == {"inset(0px 0px 0px 0%)"}

    viewports.first.press("+")
    centered_transforms = get_computed_styles(page, ".panels .content", "transform")
    viewports.last.press("ArrowLeft")
    panned_transforms = get_computed_styles(page, ".panels .content", "transform")
    for centered, panned in zip(centered_transforms, panned_transforms, strict=True):
        assert panned.startswith("matrix(2, 0, 0, 2,")
        assert float(panned.split(",")[4]) > float(centered.split(",")[4]) + 10

    last_frame_uri = page.locator(".result").first.get_attribute("src")
    page.locator("[name=iteration]").press("ArrowLeft")
    assert page.locator(".result").first.get_attribute("src") != last_frame_uri
    assert page.locator(".frame-status").first.inner_text().startswith(f"{MARKUP_NAME}: iteration 5")

    viewports.first.press("b")
    assert set(get_computed_styles(page, ".panels .result-layer", "animationName")) == {"blink"}

    page.locator("[name=mode]").select_option("grid")
    assert page.locator("path").first.evaluate("path => path.getTotalLength()") > 1000
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]


def test_any_two_priors_can_be_shown_on_one_flow_scale(page, report_directory):
    page.goto((report_directory / "report.html").as_uri())

    for name in ("Original", "Gaussian blur (baseline)"):
        page.get_by_role("checkbox", name=name).uncheck()
    page.locator("[name=mode]").select_option("flow")

    assert page.locator(".panel strong").all_inner_texts() == ["Total variation", "Non-local means"]
    assert "Look for rounded shapes" in page.locator(".description").first.inner_text()
    panels = page.locator(".viewer script").evaluate("script => JSON.parse(script.textContent).panels")
    (max_displacement,) = {panel["frames"][-1]["maxDisplacement"] for panel in panels}
    assert f"full color is {max_displacement:g} px in every panel" in page.locator(".legend").inner_text()


def test_report_defines_each_measure_and_links_each_file(page, report_directory):
    page.goto((report_directory / "report.html").as_uri())

    name_columns = {"run", "idealised by", "denoised by", "setting", "value"}
    measure_columns = set(page.locator("th").all_text_contents()) - name_columns
    assert measure_columns == set(page.locator(".definitions dt").all_text_contents())
    assert all(column.endswith(")") for column in measure_columns)
    linked_paths = page.locator("main a").evaluate_all("links => links.map(link => link.pathname)")
    assert set(map(Path, map(url2pathname, linked_paths))) == set(report_directory.glob("*.[cp]*"))


def test_report_is_usable_on_a_touch_screen_and_escapes_names(phone_page, report_directory):
    phone_page.goto((report_directory / "report.html").as_uri())

    pinch_and_scroll(phone_page)
    phone_page.locator(".viewport").last.evaluate("viewport => viewport.scrollIntoView()")

    expect(phone_page.locator(".controls")).to_be_in_viewport(ratio=0.99)
    assert phone_page.evaluate("document.documentElement.scrollWidth") <= 390
    assert phone_page.locator("h1").inner_text() == MARKUP_NAME
    assert f"'{MARKUP_NAME}" in (report_directory / "summary.csv").read_text()


def test_repr_html_renders_results_for_notebooks(page, gray_image):
    results = idealize(gray_image, "tv", 3), measure_recurrence(gray_image), Table("Names", {"name": [MARKUP_NAME]})

    page.set_content("".join(result._repr_html_() for result in results))

    assert "iteration 3" in page.frame_locator("iframe >> nth=0").locator(".frame-status").inner_text()
    assert page.frame_locator("iframe >> nth=1").locator(".plot").count() == 3
    assert page.locator("td").inner_text() == MARKUP_NAME
