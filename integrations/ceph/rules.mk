# The Ceph integration. It shares the client libraries' linters and Python style.
CEPH := integrations/ceph
CEPH_RUFF := --no-cache --config $(CEPH)/ruff.toml $(CEPH)

.PHONY: build-ceph install-ceph lint-ceph test-ceph-units ceph-lab test-ceph bench-ceph

lint: lint-ceph
test: test-ceph-units

build-ceph:
	$(CEPH)/build

install-ceph: build-ceph
	$(SUDO) install -D -m 755 target/ceph/safetimer-ceph $(DESTDIR)$(PREFIX)/bin/safetimer-ceph
	$(SUDO) install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/safetimer/ceph \
		$(CEPH)/caps $(CEPH)/systemd/*

lint-ceph: client-deps
	$(LINTERS)/bin/ruff format --check $(CEPH_RUFF)
	$(LINTERS)/bin/ruff check $(CEPH_RUFF)
	MYPYPATH=$(CEPH)/stubs:clients/python/src $(LINTERS)/bin/mypy --strict \
		--cache-dir $(CLIENTS)/mypy $(CEPH)/safetimer_ceph

test-ceph-units:
	PYTHONPATH=$(CEPH):clients/python/src python3 -B -W error -m unittest discover -q $(CEPH)/tests

ceph-lab: binary build-ceph
	@$(CEPH)/unpack

test-ceph: ceph-lab test-ceph-units
	$(MAKE) install-ceph SUDO= DESTDIR=target/ceph/installed PREFIX=/usr/local
	$(CARGO_AS_ROOT) test --package safetimer-ceph-suite --test lab -- \
		--ignored --nocapture --test-threads 2

bench-ceph: ceph-lab
	$(CARGO_AS_ROOT) run --package safetimer-ceph-suite -- $(SECTIONS)
