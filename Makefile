# Uses the uv on the PATH, or installs a private one in .tools.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
TOOLS := $(filter .tools/%,$(UV))

KERNEL_TESTS := analysis backends flow idealization noise patches priors recurrence restoration

.PHONY: demo test bounds wheel docs gallery benchmark

demo: $(TOOLS)
	$(UV) run --no-dev patchprior demo -o out/demo $(ARGS)

test: $(TOOLS)
	$(UV) run ruff check
	$(UV) run ruff format --check
	$(UV) run mypy
	$(UV) run lint-imports
	$(UV) run pytest --cov --cov-report=term --cov-report=html

bounds: $(TOOLS)
	NUMBA_BOUNDSCHECK=1 $(UV) run pytest $(addprefix tests/,$(KERNEL_TESTS))

# The wheel is installed outside the checkout, so that only its contents are importable.
wheel: $(TOOLS)
	$(UV) build --wheel --clear
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; \
	$(UV) venv --quiet "$$directory"; $(UV) pip install --quiet --python "$$directory" dist/*.whl; cd "$$directory"; \
	bin/patchprior idealize "$(CURDIR)/docs/images/opening.jpg" --crop 0,24,128,128 --prior auto -o out; \
	test -s out/report.html

docs: $(TOOLS)
	$(UV) run sphinx-build --quiet --fail-on-warning docs out/docs

gallery: $(TOOLS)
	$(UV) run python docs/draw.py

# The peers have their own licenses, so they stay out of the project's environment.
benchmark: $(TOOLS)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
		$(UV) run --with-requirements benchmarks/peers.txt python -m benchmarks $(ARGS)

# Run from /, where no version manager reads .python-version: any Python can install uv, and uv finds the right one.
.tools/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/python -m pip install --quiet uv
