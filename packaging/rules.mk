.PHONY: package test-package lint-packaging test-alerts

# The targets whose files the packages also hold. Each obeys DESTDIR and PREFIX.
PACKAGED += install-c
PACKAGED += install-ceph
PACKAGED += install-hdfs
PACKAGED += install-lease
PACKAGED += install-postgres

PACKAGE := target/package
stage = $(MAKE) install-packaged $(PACKAGED) SUDO= DESTDIR=$(CURDIR)/$(PACKAGE)/$(1) PREFIX=$(2)

# PREBUILT names a binary to pack in place of a release build.
package: $(if $(PREBUILT),deps,build)
	rm -rf $(PACKAGE)
	$(CARGO) run --package safetimer --features manuals -- manuals $(PACKAGE)/manuals
	$(call stage,deb,/usr)
	$(call stage,tar,/usr/local)
	packaging/build

.PHONY: install-packaged
install-packaged:
	DESTDIR=$(DESTDIR) packaging/install $(or $(PREBUILT),$(BINARY)) $(PREFIX)

test-package: package test-deps
	packaging/test/prepare
	$(CARGO_AS_ROOT) test --package safetimer --test kernel -- --ignored --test-threads 1 package:: capabilities::

lint: lint-packaging
lint-packaging: test-deps
	$(CARGO) clippy --workspace --all-targets --features safetimer/manuals -- -D warnings

test: test-alerts
test-alerts:
	packaging/prometheus/promtool test rules packaging/prometheus/alerts.test.yml
