"""Expensive and development-only packages load only where they are needed."""

from tests.subprocesses import run_python


def test_notebook_renderer_loads_matplotlib_only_on_display():
    run_python("""
import sys
import patchprior

table = patchprior.Table("Caption", {"column": [1.5]})
assert "matplotlib" not in sys.modules
assert "<td>1.5</td>" in table._repr_html_()
""")


def test_demo_runs_without_scikit_image(tmp_path):
    program = """
import sys
sys.modules["skimage"] = None  # Importing it raises ImportError.
from patchprior.cli import app, demo

demo.LEADING_PRIOR_NAMES = ("tv",)
demo.ITERATION_COUNT = 2
sys.exit(app.main(["demo", "-o", sys.argv[1]]))
"""

    run_python(program, str(tmp_path))

    assert {"report.html", "coffee-tv-idealized.png"} <= {path.name for path in tmp_path.iterdir()}
