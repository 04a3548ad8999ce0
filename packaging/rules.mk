.PHONY: package quick-package test-package test-units test-alerts

# The targets whose files the packages also hold. Each obeys DESTDIR and PREFIX.
PACKAGED += install-c
PACKAGED += install-ceph
PACKAGED += install-hdfs
PACKAGED += install-lease
PACKAGED += install-postgres
PACKAGED += install-redis

PACKAGE := target/package
stage = $(MAKE) install-packaged $(PACKAGED) SUDO= DESTDIR=$(CURDIR)/$(PACKAGE)/$(1) PREFIX=$(2)

# PREBUILT names a binary to pack in place of a release build. safetimer-tools must be beside it.
PACKED := $(or $(PREBUILT),$(BINARY))
package: $(if $(PREBUILT),deps,build)
	rm -rf $(PACKAGE)
	$(dir $(PACKED))safetimer-tools manuals $(PACKAGE)/manuals
	$(call stage,deb,/usr)
	$(call stage,tar,/usr/local)
	packaging/build

.PHONY: install-packaged
install-packaged:
	DESTDIR=$(DESTDIR) packaging/install $(PACKED) $(PREFIX)

# Only the programs and their units, from a debug build. With `--workspace`, it is the one that `make test` has made.
quick-package: test-deps
	$(CARGO) test --workspace --test kernel --no-run
	install -D -s -t target/stripped target/debug/safetimer target/debug/safetimer-tools
	$(MAKE) package PREBUILT=target/stripped/safetimer PACKAGED=install-redis

test-units: quick-package
	packaging/test/prepare
	$(CARGO_AS_ROOT) test --workspace --test kernel -- --ignored --test-threads 3 --skip benchmark \
		units::$(TEST)

test-package: package test-deps
	packaging/test/prepare
	cargo install --locked --debug --git file://$(CURDIR) --rev $$(git rev-parse HEAD) safetimer \
		--root $(PACKAGE)/cargo --target-dir target/cargo-install
	$(CARGO_AS_ROOT) test --package safetimer --test kernel -- --ignored --test-threads 1 package:: capabilities::

test: test-alerts
test-alerts:
	packaging/prometheus/tool prometheus --version >/dev/null 2>&1
	packaging/prometheus/tool promtool test rules packaging/prometheus/alerts.test.yml
