# `safetimer run --lease`. It is built by a cargo of its own, so that none of its dependencies'
# features reach the agent.
OLD_CANDIDATE := crates/lease/tests/leases/old-candidate

.PHONY: build-lease install-lease lease-deps lint-lease lease-test-deps test-leases

build: build-lease
install: install-lease
lint: lint-lease
test: lease-test-deps

build-lease: lease-deps
	$(CARGO) build --release --package safetimer-lease

install-lease: build-lease
	$(SUDO) install -D -m 755 $(BINARY)-lease $(DESTDIR)$(PREFIX)/bin/safetimer-lease

lease-deps: deps
	@crates/lease/deps

lint-lease: deps
	@crates/lease/deps --lint
	! gofmt -l $(OLD_CANDIDATE) | grep .
	cd $(OLD_CANDIDATE) && CGO_ENABLED=0 go vet

lease-test-deps: deps
	@crates/lease/deps --etcd

test-leases: deps
	@crates/lease/deps --test
	cd $(OLD_CANDIDATE) && CGO_ENABLED=0 go build -buildvcs=false -o $(CURDIR)/target/old-candidate
	$(CARGO) build --package safetimer
	$(CARGO_AS_ROOT) test --package safetimer-lease --test leases -- --include-ignored --test-threads 4
