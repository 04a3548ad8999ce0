FIGURES := $(CARGO) bench --package safetimer-compare --bench figures --
OTAVA_RUFF := --no-cache --config clients/python/pyproject.toml tools/compare/otava

.PHONY: compare-simulations compare-speed compare-turing compare-otava compare-ycsb lint-compare

compare-simulations:
	$(FIGURES) nights compare trend

compare-speed:
	$(FIGURES) speed

# TCPD is a folder with the Turing series and their annotations.json.
compare-turing:
	$(FIGURES) turing $(abspath $(TCPD))

# `trend` beside Apache Otava on the same simulated series, and with TCPD on the Turing series too.
compare-otava:
	python3 -m venv target/otava
	target/otava/bin/pip install --quiet apache-otava==0.8.0
	$(FIGURES) otava $(abspath target/otava)/bin/python $(if $(TCPD),turing $(abspath $(TCPD)))

compare-ycsb: binary
	tools/compare/ycsb/run $(BINARY)

lint: lint-compare
lint-compare: test-deps client-deps
	$(LINTERS)/bin/ruff format --check $(OTAVA_RUFF)
	$(LINTERS)/bin/ruff check $(OTAVA_RUFF)
	$(LINTERS)/bin/mypy --strict --ignore-missing-imports --cache-dir $(CLIENTS)/mypy tools/compare/otava
	clang-format --dry-run --Werror tools/compare/ycsb/*.java
