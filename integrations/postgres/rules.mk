# The PostgreSQL recipe. It shares the client libraries' linters and Python style.
POSTGRES := integrations/postgres
POSTGRES_RUFF := --no-cache --config $(POSTGRES)/ruff.toml $(POSTGRES)
POSTGRES_SUITE := $(CARGO_AS_ROOT) test --package safetimer-postgres-suite --test lab -- \
	--ignored --nocapture

.PHONY: build-postgres install-postgres lint-postgres test-postgres-units test-postgres

lint: lint-postgres
test: test-postgres-units

build-postgres:
	$(POSTGRES)/build

install-postgres: build-postgres
	$(SUDO) install -D -m 755 target/postgres/safetimer-postgres \
		$(DESTDIR)$(PREFIX)/bin/safetimer-postgres
	$(SUDO) install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system $(POSTGRES)/systemd/*

lint-postgres: client-deps
	$(LINTERS)/bin/ruff format --check $(POSTGRES_RUFF)
	$(LINTERS)/bin/ruff check $(POSTGRES_RUFF)
	MYPYPATH=clients/python/src $(LINTERS)/bin/mypy --strict --cache-dir $(CLIENTS)/mypy \
		$(POSTGRES)/safetimer_postgres

test-postgres-units:
	PYTHONPATH=$(POSTGRES):clients/python/src python3 -B -W error -m unittest discover -q \
		$(POSTGRES)/tests

# The outage is measured last, with nothing else running.
test-postgres: binary build-postgres test-postgres-units
	@$(POSTGRES)/deps
	$(POSTGRES_SUITE) --skip outage --test-threads 4
	$(POSTGRES_SUITE) outage
