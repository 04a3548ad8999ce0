.PHONY: bench-diagnose fuzz-diagnose lint-diagnose

# SECTIONS narrows it down to any of `capture`, `sockets` and `abort`.
bench-diagnose: deps
	@tools/diagnose/bench-deps
	$(CARGO_AS_ROOT) bench --package safetimer --bench diagnose -- $(SECTIONS)

fuzz-diagnose:
	testing/fuzz/diagnose/run $(FUZZ_SECONDS)

lint: lint-diagnose
lint-diagnose: test-deps
	rustfmt --check --edition 2024 testing/fuzz/diagnose/evidence.rs
