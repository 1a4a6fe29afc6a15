PYTHON ?= python3

.PHONY: demo test test-arm bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/dense_layer.py

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest -q -n auto --dist loadfile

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
