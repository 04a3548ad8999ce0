# `safetimer run --lease`. It is built by a cargo of its own, so that none of its dependencies'
# features reach the agent.
.PHONY: build-lease install-lease lease-deps test-leases

build: build-lease
install: install-lease
lint: lease-deps

build-lease: lease-deps
	$(CARGO) build --release --package safetimer-lease

install-lease: build-lease
	$(SUDO) install -D -m 755 $(BINARY)-lease $(DESTDIR)$(PREFIX)/bin/safetimer-lease

lease-deps: deps
	@crates/lease/deps

test-leases: deps
	@crates/lease/deps --test
	$(CARGO) build --package safetimer
	$(CARGO_AS_ROOT) test --package safetimer-lease --test leases -- --include-ignored --test-threads 4
