"""Touch input for a Chromium page, through the DevTools protocol."""

import numpy as np

STEP_COUNT = 6


def drag_fingers(page, start_points, end_points):
    """Move one finger from each `(x, y)` of `start_points` to that of `end_points`, in CSS pixels."""
    session = page.context.new_cdp_session(page)
    for step, points in enumerate(np.linspace(start_points, end_points, STEP_COUNT).tolist()):
        touch_points = [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(points)]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": touch_points}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()


def pinch_and_scroll(page):
    """Pinch the first image to three times its size, then drag it upward, and wait until the page has scrolled."""
    viewport = page.locator(".viewport").first
    viewport.scroll_into_view_if_needed()
    bounds = viewport.bounding_box()
    x = bounds["x"] + bounds["width"] / 2
    y = bounds["y"] + bounds["height"] / 2
    drag_fingers(page, [(x - 20, y), (x + 20, y)], [(x - 60, y), (x + 60, y)])
    page.wait_for_function(
        "() => Math.abs(document.querySelector('.viewer').style.getPropertyValue('--zoom') - 3) < 0.1"
    )
    initial_offset = page.evaluate("scrollY")
    drag_fingers(page, [(x + 40, y + 40)], [(x + 40, y - 160)])
    page.wait_for_function("offset => scrollY > offset + 100", arg=initial_offset)
