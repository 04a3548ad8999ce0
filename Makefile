# Targets that build private hosts need root, and use sudo to get it.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
CARGO := cargo --locked
CARGO_AS_ROOT := $(CARGO) $(if $(SUDO),--config 'target."cfg(all())".runner="sudo -E"')
BINARY := target/release/safetimer
PREFIX ?= /usr/local

.PHONY: build binary demo test test-aside test-searches test-rest test-all lint test-model test-changes test-long-outage test-upgrade test-vm test-bench soak bench install deps test-deps

build: binary

binary: deps
	$(CARGO) build --release --package safetimer

demo: binary
	$(SUDO) $(BINARY) demo

# The kernel tests mostly wait. So more of them run at once than there are cores, and the searches of the simulator and
# of the models, and then the linters, use the time that is left.
SEARCHES := _every_check_holds _each_removal_does_the_harm
test: test-deps
	$(CARGO) test --workspace --no-run
	$(MAKE) --keep-going --jobs 2 test-aside test-rest

test-aside:
	nice -n 19 $(MAKE) --keep-going --jobs 1 test-searches lint

test-searches:
	testing/model/run
	$(CARGO) test --workspace --test simulate -- $(SEARCHES)

test-rest:
	$(CARGO_AS_ROOT) test --workspace --no-fail-fast -- --test-threads 4 $(SEARCHES:%=--skip %)

# All that `.ci/run` leaves out. The suites run in turn, and one that fails does not stop the rest.
test-all:
	$(MAKE) --keep-going --jobs 1 test-changes test-long-outage test-upgrade test-leases test-package test-postgres test-ceph \
		test-hdfs test-vm test-bench

lint: test-deps
	cargo fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	scripts/links
	clang-format --dry-run --Werror bpf/*/*
	shellcheck --external-sources --check-sourced $$(grep -rlIE --exclude-dir=target --exclude-dir=.git '^#!.*sh$$' .)

test-model: test-deps
	testing/model/run

test-changes: test-deps
	nice -n 19 testing/model/run change-leases
	nice -n 19 $(CARGO) run --package safetimer-sim -- --seeds 0..3000

test-long-outage: test-deps
	$(CARGO_AS_ROOT) test --package safetimer --test kernel -- --ignored quorum::blips::

test-upgrade: test-deps
	scripts/released
	$(CARGO_AS_ROOT) test --package safetimer --test kernel -- --ignored upgrade::releases::

test-vm: binary
	$(SUDO) testing/vm/run $(BINARY)

soak: binary
	$(CARGO) build --release --package safetimer-soak
	$(SUDO) $(BINARY)-soak $(if $(DURATION),--duration $(DURATION)) $(if $(SEED),--seed $(SEED)) \
		$(if $(FAILOVERS),--failovers $(FAILOVERS)) $(SOAK_FLAGS)

# SECTIONS narrows it down, as in `make bench SECTIONS="rivals scale"`.
bench: BENCH_MODE := --write
test-bench: BENCH_MODE := --quick
bench test-bench:
	@scripts/deps --bench
	@scripts/rivals
	$(CARGO_AS_ROOT) bench --package safetimer --bench evaluation -- $(BENCH_MODE) $(SECTIONS)

install: build
	$(SUDO) install -D -m 755 -t $(DESTDIR)$(PREFIX)/bin $(BINARY) $(BINARY)-tools

deps:
	@scripts/deps

test-deps:
	@scripts/deps --test

# Each adds its own targets, and its share of `lint` and `test`.
include $(wildcard clients/rules.mk packaging/rules.mk $(addsuffix /*/rules.mk,crates integrations testing tools))
