FIGURES := $(CARGO) bench --package safetimer-compare --bench figures --

.PHONY: compare-simulations compare-speed compare-turing compare-ycsb lint-compare

compare-simulations:
	$(FIGURES) nights compare trend

compare-speed:
	$(FIGURES) speed

# TCPD is a folder with the Turing series and their annotations.json.
compare-turing:
	$(FIGURES) turing $(abspath $(TCPD))

compare-ycsb: binary
	tools/compare/ycsb/run $(BINARY)

lint: lint-compare
lint-compare: test-deps
	clang-format --dry-run --Werror tools/compare/ycsb/*.java
