.PHONY: fuzz-protocols lint-protocol-fuzz

fuzz-protocols:
	testing/fuzz/protocols/run $(FUZZ_SECONDS)

lint: lint-protocol-fuzz
lint-protocol-fuzz: test-deps
	rustfmt --check --edition 2024 testing/fuzz/protocols/*.rs
