# The PostgreSQL recipe. It shares the client libraries' linters and Python style.
POSTGRES := integrations/postgres
POSTGRES_RUFF := --no-cache --config $(POSTGRES)/ruff.toml $(POSTGRES)
POSTGRES_VERSIONS ?= 14 15 16 17 18
POSTGRES_SUITE := $(CARGO_AS_ROOT) test --package safetimer-postgres-suite --test lab -- \
	--ignored --nocapture

.PHONY: build-postgres install-postgres lint-postgres test-postgres-units test-postgres-suite \
	test-postgres soak-postgres bench-postgres

lint: lint-postgres
test: test-postgres-units

build-postgres:
	$(POSTGRES)/build

install-postgres: build-postgres
	$(SUDO) install -D -m 755 target/postgres/safetimer-postgres \
		$(DESTDIR)$(PREFIX)/bin/safetimer-postgres
	$(SUDO) install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system $(POSTGRES)/systemd/*

lint-postgres: client-deps
	clang-format --dry-run --Werror $(POSTGRES)/guard/*
	$(LINTERS)/bin/ruff format --check $(POSTGRES_RUFF)
	$(LINTERS)/bin/ruff check $(POSTGRES_RUFF)
	MYPYPATH=clients/python/src $(LINTERS)/bin/mypy --strict --cache-dir $(CLIENTS)/mypy \
		$(POSTGRES)/safetimer_postgres

test-postgres-units:
	PYTHONPATH=$(POSTGRES):clients/python/src python3 -B -W error -m unittest discover -q \
		$(POSTGRES)/tests

# on-each-postgres,ARGUMENTS: runs the suite with these arguments on each version.
on-each-postgres = for version in $(POSTGRES_VERSIONS); do \
		export POSTGRES_VERSION=$$version && echo "PostgreSQL $$version" && \
		$(POSTGRES)/deps $$version && $(POSTGRES_SUITE) $(1) || exit; \
	done

test-postgres-suite: binary build-postgres test-postgres-units
	$(call on-each-postgres,--skip outage --skip soak::survives --skip patroni --skip released:: \
		--test-threads 4)

# It takes FAILOVERS, DURATION, SEED, HOSTS and POSTGRES_VERSION, and ends at the first bound.
soak-postgres: POSTGRES_VERSION ?= 15
soak-postgres: binary build-postgres
	$(POSTGRES)/deps $(POSTGRES_VERSION)
	POSTGRES_VERSION=$(POSTGRES_VERSION) SOAK_FAILOVERS=$(FAILOVERS) SOAK_DURATION=$(DURATION) \
		SOAK_SEED=$(SEED) SOAK_HOSTS=$(HOSTS) $(POSTGRES_SUITE) soak::survives

# The outage is measured with nothing else running, and fails on a machine that is busy. The
# upgrade from the last release needs the repository's history.
test-postgres: test-postgres-suite
	$(call on-each-postgres,outage released:: --skip patroni --test-threads 1)

# Compares the recipe with Patroni, on one version. The machine must be otherwise idle.
bench-postgres: export POSTGRES_VERSION ?= 15
bench-postgres: binary build-postgres
	$(POSTGRES)/deps $(POSTGRES_VERSION)
	$(POSTGRES)/bench-deps
	$(POSTGRES_SUITE) --test-threads 1 patroni
