# The client libraries. Their drivers and examples are staged for the conformance suite, which is
# part of the kernel tests.
CLIENTS := $(CURDIR)/target/clients
STAGE := $(CLIENTS)/stage
LINTERS := $(CLIENTS)/linters
CLIENT_MVN := mvn --batch-mode --quiet --file clients/java/pom.xml
CLIENT_GO := CGO_ENABLED=0 go
CLIENT_JAR := $(CLIENTS)/java/safetimer-client-0.1.0.jar
CLIENT_PYTHON := clients/python clients/conformance/driver.py
CLIENT_WARNINGS := -Wall -Wextra -Wpedantic -Werror
CLIENT_PKG_CONFIG := PKG_CONFIG_PATH=$(CLIENTS)/prefix/lib/pkgconfig pkg-config
CLIENT_LANGUAGES := rust c go java python

.PHONY: install-c client-deps client-drivers lint-clients test-client-units test-clients \
	$(CLIENT_LANGUAGES:%=stage-%)

lint: lint-clients
test: test-client-units

install-c:
	$(CARGO) build --release --package safetimer-capi
	$(SUDO) env DESTDIR=$(DESTDIR) clients/c/install target/release $(PREFIX) --ldconfig

test-clients: test-client-units
	$(CARGO_AS_ROOT) test --package safetimer --test kernel -- libraries:: --test-threads 4

client-deps: test-deps
	@clients/deps $(LINTERS)

# The compilers' warnings are errors too, when the drivers are built.
lint-clients: client-deps
	clang-format --dry-run --Werror clients/c/*.[ch] clients/c/*.cpp clients/conformance/*.c
	! gofmt -l clients | grep .
	$(CLIENT_GO) -C clients/go vet ./...
	$(CLIENT_GO) -C clients/conformance/go vet
	$(CLIENT_MVN) fmt:check
	$(LINTERS)/bin/ruff format --no-cache --config clients/python/pyproject.toml --check $(CLIENT_PYTHON)
	$(LINTERS)/bin/ruff check --no-cache --config clients/python/pyproject.toml $(CLIENT_PYTHON)
	$(LINTERS)/bin/mypy --strict --cache-dir $(CLIENTS)/mypy \
		clients/python/src clients/python/examples clients/conformance/driver.py

# Java's have run by now, as part of its build, and Rust's run with the workspace's.
test-client-units: client-drivers
	$(STAGE)/cpp/test
	$(CLIENT_GO) -C clients/go test
	PYTHONPATH=$(STAGE)/python python3 -B -W error -m unittest discover -q clients/python/tests

client-drivers: $(CLIENT_LANGUAGES:%=stage-%)

stage-rust: client-deps
	$(CARGO) build --package safetimer-capi --package safetimer-client --lib --examples
	install -D -s target/debug/examples/driver $(STAGE)/rust/driver
	install -s target/debug/examples/scheduler $(STAGE)/rust/example

# As a user would: from an installed copy, through pkg-config. C++ takes the static library.
stage-c: stage-rust
	DESTDIR= clients/c/install target/debug $(CLIENTS)/prefix
	install -D -s -t $(STAGE)/c $(CLIENTS)/prefix/lib/libsafetimer.so.0
	for source in clients/conformance/driver.c clients/c/example.c; do \
		$(CC) -std=c99 $(CLIENT_WARNINGS) -pthread -o $(STAGE)/c/$$(basename $$source .c) $$source \
			-Wl,-rpath,'$$ORIGIN' $$($(CLIENT_PKG_CONFIG) --cflags --libs safetimer) || exit; \
	done
	mkdir -p $(STAGE)/cpp
	for source in test.cpp example.c; do \
		$(CXX) -std=c++11 $(CLIENT_WARNINGS) -s -o $(STAGE)/cpp/$${source%.*} -x c++ clients/c/$$source \
			$$($(CLIENT_PKG_CONFIG) --static --cflags --libs safetimer | \
				sed 's/-lsafetimer/-l:libsafetimer.a/') || exit; \
	done

stage-go: client-deps
	$(CLIENT_GO) -C clients/go build -buildvcs=false -o $(STAGE)/go/example ./example
	$(CLIENT_GO) -C clients/conformance/go build -buildvcs=false -o $(STAGE)/go/driver

# launcher,FILE,COMMAND: writes a script that runs the command, with its own directory in $here.
launcher = printf '\#!/bin/sh\nhere=$${0%%/*}\nexec %s\n' '$(2)' >$(1) && chmod +x $(1)
CLIENT_JAVA := java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -cp "$$here:$$here/client.jar"

stage-java: client-deps
	$(CLIENT_MVN) package
	install -D -m 644 $(CLIENT_JAR) $(STAGE)/java/client.jar
	javac --release 17 -Xlint:all -Werror -cp $(CLIENT_JAR) -d $(STAGE)/java \
		clients/conformance/Driver.java clients/java/examples/Scheduler.java
	$(call launcher,$(STAGE)/java/driver,$(CLIENT_JAVA) Driver)
	$(call launcher,$(STAGE)/java/example,$(CLIENT_JAVA) Scheduler)

stage-python: client-deps
	$(LINTERS)/bin/pip install --quiet --no-compile --upgrade --target $(STAGE)/python ./clients/python
	cp clients/conformance/driver.py clients/python/examples/scheduler.py $(STAGE)/python
	$(call launcher,$(STAGE)/python/driver,/usr/bin/python3 -B "$$here/driver.py")
	$(call launcher,$(STAGE)/python/example,/usr/bin/python3 -Bu "$$here/scheduler.py")
