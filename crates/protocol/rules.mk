.PHONY: fuzz-protocols lint-protocol-fuzz

fuzz-protocols:
	crates/protocol/fuzz/run $(FUZZ_SECONDS)

lint: lint-protocol-fuzz
lint-protocol-fuzz: test-deps
	rustfmt --check --edition 2024 crates/protocol/fuzz/*.rs
