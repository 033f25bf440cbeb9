"""The kernel cache gives the right machine code or a miss, whatever happened to its files."""

import importlib.util
import inspect
import os
import shutil
import sys
import tomllib
from pathlib import Path

import numba
import pytest
from numba.core import caching
from packaging.requirements import Requirement

from patchprior._utils.fingerprint import compute_fingerprint
from patchprior.backends.cpu import jit

SOURCE = """
from {decorator_module} import kernel

@kernel
def multiply(value):
    return value * FACTOR

FACTOR = {factor}
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def load_kernel(tmp_path, cache_directory, monkeypatch):
    """Return a function that imports a kernel anew, as another process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_kernel(factor=2):
        source_path = tmp_path / "cached_kernel.py"
        source_path.write_text(SOURCE.format(decorator_module=jit.__name__, factor=factor))
        compute_fingerprint.cache_clear()
        spec = importlib.util.spec_from_file_location(source_path.stem, source_path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module.multiply

    return import_kernel


def test_second_process_loads_each_specialization_from_disk(load_kernel):
    for expected_hit_count in (0, 2):
        multiply = load_kernel()
        assert (multiply(3), multiply(1.25)) == (6, 2.5)
        assert multiply.stats.cache_hits.total() == expected_hit_count


def test_interleaved_writers_do_not_exchange_specializations(load_kernel, cache_directory):
    """Two writers see an empty cache, and each wins the race for some of the files."""
    load_kernel()(3)
    first_writer_files = {path: path.read_bytes() for path in cache_directory.rglob("*.nbc")}
    shutil.rmtree(cache_directory)
    load_kernel()(1.25)
    for path, content in first_writer_files.items():
        path.write_bytes(content)

    multiply = load_kernel()

    assert (multiply(1.25), multiply(3)) == (2.5, 6)
    assert multiply.stats.cache_hits.total() == 2


def test_upgrade_with_failed_writes_does_not_load_old_machine_code(load_kernel, monkeypatch):
    def replace_unless_data_file(source, destination, replace=os.replace):
        if str(destination).endswith(".nbc"):
            raise KeyboardInterrupt
        replace(source, destination)

    assert load_kernel(factor=2)(3) == 6
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(os, "replace", replace_unless_data_file)
        load_kernel(factor=5)(3)

    assert load_kernel(factor=5)(3) == 15


def test_upgrade_deletes_stale_entries(load_kernel, cache_directory):
    for factor in (2, 5):
        assert load_kernel(factor)(3) == 3 * factor

    assert len(list(cache_directory.rglob("*.nbc"))) == 1


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda content: content[:-20], lambda content: content.replace(b"multiply", b"multiplz")],
    ids=["empty", "truncated", "altered"],
)
def test_corrupt_entry_is_a_miss_and_is_rewritten(load_kernel, cache_directory, corrupt):
    load_kernel()(3)
    for path in cache_directory.rglob("*.nb?"):
        path.write_bytes(corrupt(path.read_bytes()))

    for expected_hit_count in (0, 1):
        multiply = load_kernel()
        assert multiply(3) == 6
        assert multiply.stats.cache_hits.total() == expected_hit_count


def test_unwritable_cache_is_a_miss(load_kernel, cache_directory):
    multiply = load_kernel()
    shutil.rmtree(cache_directory)
    cache_directory.touch()  # Unlike permission bits, this stops root too.

    assert multiply(3) == 6


def test_numba_requirement_excludes_the_next_minor_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (versions,) = [item.specifier for item in map(Requirement, project["dependencies"]) if item.name == "numba"]

    assert numba.__version__ in versions
    assert f"{numba.version_info.major}.{numba.version_info.minor + 1}" not in versions


def test_numba_private_cache_interface_is_unchanged():
    """If this fails, review the kernel cache against the new Numba before raising the version bound."""
    expected_parameters = {
        "__init__": ["self", "py_func"],
        "load_overload": ["self", "sig", "target_context"],
        "_load_overload": ["self", "sig", "target_context"],
        "save_overload": ["self", "sig", "data"],
        "_save_overload": ["self", "sig", "data"],
    }
    source_lines = inspect.getsource(caching.Cache).splitlines()

    for name, parameters in expected_parameters.items():
        assert list(inspect.signature(getattr(caching.FunctionCache, name)).parameters) == parameters
    assert [line.strip() for line in source_lines if "self._cache_file." in line] == [
        "self._cache_file.flush()",
        "data = self._cache_file.load(key)",
        "self._cache_file.save(key, data)",
    ]
