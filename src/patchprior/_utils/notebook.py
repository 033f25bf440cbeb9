"""The hook through which results display in Jupyter without importing `visualization`."""

from collections.abc import Callable

_html_renderer: Callable[[object], str]


def register_html_renderer(renderer: Callable[[object], str]) -> None:
    """Set the function that `render_html` calls. Importing `patchprior` registers one."""
    global _html_renderer
    _html_renderer = renderer


def render_html(result: object) -> str:
    """Return the HTML representation of `result`, for its `_repr_html_`."""
    return _html_renderer(result)
