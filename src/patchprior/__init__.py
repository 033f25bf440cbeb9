"""See what an image prior believes, and put an image's own statistics to work."""

import os

import lazy_loader

from patchprior._utils.fork import install_fork_handler
from patchprior._utils.notebook import register_html_renderer

__version__ = "0.1.0"

# ONNX Runtime reads this once, as it initializes; its API cannot stop the uploader or the device identifier afterwards.
# Setting it here covers every importer: this package, a user's model, and a Dask worker that unpickles a task.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
install_fork_handler()


def _render_notebook_html(result: object) -> str:
    """Render `result` for Jupyter. The import is deferred because it loads Matplotlib."""
    from patchprior.visualization.notebook import render_notebook_html

    return render_notebook_html(result)


register_html_renderer(_render_notebook_html)

# The names are listed once, in `__init__.pyi`, and load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
