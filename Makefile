PYTHON ?= python3

.PHONY: demo test test-newest test-arm bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/dense_layer.py

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -q -n auto --dist loadfile

# The packages are upgraded at every run, and each version of Python has a folder of its own.
NEWEST = .venv-newest-$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')

test-newest:
	test -x $(NEWEST)/bin/python || $(PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[test-base]'
	$(NEWEST)/bin/pytest -q -n auto --dist loadfile --ignore tests/torch_backend $(ARGS)

test-arm:
	bash scripts/arm_smoke.sh

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(or $(ARGS),suite)

EXTRAS_test = [test]
EXTRAS_bench = [bench]

.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.$(EXTRAS_$*)'
	touch $@
