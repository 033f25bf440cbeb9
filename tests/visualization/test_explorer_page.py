"""The explorer's page in Chromium."""

import base64
import io
import itertools
import shlex
import threading

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect
from skimage import data

import patchprior
from patchprior.cli.app import main
from patchprior.priors.registry import PRIORS
from patchprior.visualization.explorer import Explorer
from patchprior.visualization.explorer_server import create_server
from patchprior.visualization.rendering import colorize_flow
from tests.visualization.gestures import pinch_and_scroll

IMAGE = data.astronaut()[20:180, 140:340]
ITERATION_COUNT = 8
FIRST_BLOCKED_ITERATION = 4


class ControlledServer:
    """An explorer on a free port, whose runs block before `FIRST_BLOCKED_ITERATION` while `may_continue` is clear."""

    def __init__(self, directory):
        patchprior.write_image(path := directory / "it's $(a) <b>.png", IMAGE)
        self.saved_directory = directory / "saved"
        self.may_continue = threading.Event()
        self.may_continue.set()
        self.is_stopped = False
        priors = {name: PRIORS[name] for name in ("tv", "foe")}
        explorer = Explorer(path, patchprior.open_image(path), priors, self.saved_directory)
        start_run = explorer.start_run
        explorer.start_run = lambda request: self.generate_messages(start_run(request))
        self.server = create_server(explorer)
        self.url = f"http://127.0.0.1:{self.server.port}/?size=128"
        threading.Thread(target=self.server.serve_forever, args=[0.05]).start()

    def generate_messages(self, messages):
        yield from itertools.islice(messages, FIRST_BLOCKED_ITERATION)
        self.may_continue.wait()
        if not self.is_stopped:
            yield from messages

    def stop(self):
        self.is_stopped = True
        self.server.shutdown()
        self.server.server_close()
        self.may_continue.set()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("patchprior.visualization.explorer.ITERATION_COUNT", ITERATION_COUNT)
    server = ControlledServer(tmp_path)
    yield server
    server.stop()


def wait_for_iteration(page, iteration, prior_name="tv"):
    expect(page.locator(".frame-status")).to_contain_text(f"{prior_name}: iteration {iteration},")


def get_displayed_image(page):
    encoded = page.locator(".result").get_attribute("src").partition(",")[2]
    return np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(encoded))))


def save_image(page, server, number):
    page.get_by_text("Save the result").click()
    expect(page.locator("#message")).to_contain_text(f"explored-{number}.png")
    (path,) = server.saved_directory.glob(f"*-explored-{number}.png")
    return patchprior.read_image(path)


def run_copied_command(page):
    page.get_by_text("Copy the command").click()
    expect(page.locator("#message")).to_contain_text("Copied")
    _, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert main(arguments) == 0


def enter_value(page, name, value):
    page.locator(f"[name={name}]").fill(value)
    page.locator(f"[name={name}]").press("Enter")


def test_two_tabs_run_and_save_independently(open_page, server):
    first_tab = open_page()
    second_tab = open_page()
    server.may_continue.clear()
    first_tab.goto(f"{server.url}&left=0&top=0")
    wait_for_iteration(first_tab, 3)
    second_tab.goto(f"{server.url}&left=60&top=30&strength=20")
    wait_for_iteration(second_tab, 3)

    server.may_continue.set()

    expected_images = [
        patchprior.idealize(IMAGE[:128, :128], "tv", ITERATION_COUNT).image,
        patchprior.idealize(IMAGE[30:158, 60:188], "tv", ITERATION_COUNT, strength=20).image,
    ]
    for number, (tab, expected) in enumerate(zip((first_tab, second_tab), expected_images, strict=True), 1):
        wait_for_iteration(tab, ITERATION_COUNT)
        np.testing.assert_array_equal(save_image(tab, server, number), expected)


def test_saved_image_and_copied_command_match_the_displayed_iteration(page, server):
    server.may_continue.clear()
    page.goto(server.url)
    wait_for_iteration(page, 3)
    displayed_images = [get_displayed_image(page)]
    saved_images = [save_image(page, server, 1)]
    server.may_continue.set()
    expect(page.locator("#status")).to_have_text("Done")
    wait_for_iteration(page, 3)
    run_copied_command(page)

    page.locator("[name=iteration]").fill("5")
    wait_for_iteration(page, 5)
    displayed_images.append(get_displayed_image(page))
    saved_images.append(save_image(page, server, 2))
    run_copied_command(page)

    assert not np.array_equal(*displayed_images)
    np.testing.assert_array_equal(saved_images, displayed_images)
    reproduced_images = map(patchprior.read_image, server.saved_directory.glob("*/*-idealized.png"))
    assert {image.tobytes() for image in reproduced_images} == {image.tobytes() for image in displayed_images}


def test_flow_view_shows_the_current_iteration_during_a_run(page, server):
    server.may_continue.clear()
    page.goto(f"{server.url}&left=0&top=0")
    wait_for_iteration(page, 3)

    page.locator("[name=mode]").select_option("flow")

    flow = patchprior.idealize(IMAGE[:128, :128], "tv", 3).flow
    expected = colorize_flow(flow)
    assert np.corrcoef(get_displayed_image(page).ravel(), expected.ravel())[0, 1] > 0.9  # The page's image is lossy.
    assert f"full color is {np.linalg.norm(flow, axis=-1).max():.3g} px" in page.locator(".legend").inner_text()
    save_image(page, server, 1)
    np.testing.assert_array_equal(patchprior.read_image(*server.saved_directory.glob("*.flow.png")), expected)


def test_reload_restores_the_settings_the_iteration_and_the_patch(page, server):
    page.goto(server.url)
    wait_for_iteration(page, ITERATION_COUNT)
    page.locator("[name=prior]").select_option("foe")
    wait_for_iteration(page, ITERATION_COUNT, "foe")
    enter_value(page, "strength", "31.5")
    enter_value(page, "left", "999")
    expect(page.locator("#command")).to_contain_text(f"--crop=72,16,128,128 --iterations={ITERATION_COUNT}")
    page.locator("[name=iteration]").fill("2")
    page.locator("[name=mode]").select_option("grid")
    page.locator(".viewport").click(position={"x": 60, "y": 90})
    expect(page.locator("#scales canvas")).to_have_count(7 * 3)
    expect(page.locator("#overview path")).to_have_count(7 * 3 + 1)
    displayed_image = get_displayed_image(page)
    patch_text = page.locator("#patch").inner_text()

    page.reload()

    expect(page.locator("#status")).to_have_text("Done")
    expect(page.locator("#patch")).to_have_text(patch_text)
    values = [page.locator(f"[name={name}]").input_value() for name in ("prior", "strength", "left", "mode")]
    assert values == ["foe", "31.5", "72", "grid"]
    np.testing.assert_array_equal(get_displayed_image(page), displayed_image)


def test_invalid_strength_gives_a_visible_message_and_restores_the_form(page, server):
    page.goto(f"{server.url}&strength=-1")
    expect(page.locator("#message")).to_contain_text("got -1. The default settings were restored")
    wait_for_iteration(page, ITERATION_COUNT)
    enter_value(page, "strength", "30")
    expect(page.locator("#command")).to_contain_text("--strength=30")

    for strength in ("-5", "0", "1e9"):
        enter_value(page, "strength", strength)

        expect(page.locator("#message")).to_contain_text(f"from 1 to 200, or empty; got {strength}")
        expect(page.locator("#message")).to_be_in_viewport(ratio=1)
        assert page.locator("[name=strength]").input_value() == "30"
        assert "--strength=30" in page.locator("#command").inner_text()


def test_stopped_server_gives_a_visible_message_and_restores_the_form(page, server):
    server.may_continue.clear()
    page.goto(server.url)
    wait_for_iteration(page, 3)

    server.stop()

    expect(page.locator("#status")).to_have_text("Stopped at iteration 3")
    expect(page.locator("#message")).to_contain_text("The server has stopped")
    page.locator("[name=prior]").select_option("foe")
    expect(page.locator("#message")).to_contain_text("The previous settings were restored")
    expect(page.locator("#message")).to_be_in_viewport(ratio=1)
    assert page.locator("[name=prior]").input_value() == "tv"
    wait_for_iteration(page, 3)


def test_touch_screen_supports_tap_pinch_and_scroll_with_visible_controls(phone_page, server):
    phone_page.goto(server.url)
    wait_for_iteration(phone_page, ITERATION_COUNT)
    expect(phone_page.locator(".viewport")).to_be_in_viewport(ratio=0.99)

    phone_page.locator(".viewport").tap(position={"x": 60, "y": 90})
    expect(phone_page.locator("#scales canvas")).to_have_count(7 * 3)
    pinch_and_scroll(phone_page)

    for selector in ("[name=prior]", "[name=strength]", "#save", "#status", "[name=iteration]"):
        expect(phone_page.locator(selector)).to_be_in_viewport(ratio=1)
    assert phone_page.evaluate("document.documentElement.scrollWidth") <= 390
