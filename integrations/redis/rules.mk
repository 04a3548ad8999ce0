# The Redis recipe. `make test-units TEST=redis` runs its tests.
.PHONY: install-redis bench-redis

install-redis:
	$(SUDO) install -D -m 755 -t $(DESTDIR)$(PREFIX)/bin integrations/redis/safetimer-redis

# Compares the recipe with Redis Sentinel.
bench-redis: binary test-deps
	$(MAKE) package PREBUILT=$(BINARY) PACKAGED=install-redis
	packaging/test/prepare
	$(CARGO_AS_ROOT) test --package safetimer --test kernel -- --ignored --nocapture units::redis::benchmark \
		2>target/bench-redis.log || { grep -A 8 '^Error\|^error\|panicked' target/bench-redis.log; exit 1; }
