.PHONY: fuzz-protocols lint-protocol-fuzz

fuzz-protocols:
	testing/fuzz/protocols/run $(FUZZ_SECONDS)

lint: lint-protocol-fuzz
# The path spares a check the build of libFuzzer itself.
lint-protocol-fuzz: test-deps
	rustfmt --check --edition 2024 testing/fuzz/protocols/*.rs
	CUSTOM_LIBFUZZER_PATH=./unused.a $(CARGO) clippy --manifest-path testing/fuzz/protocols/Cargo.toml \
		--target-dir target/fuzz -- -D warnings
