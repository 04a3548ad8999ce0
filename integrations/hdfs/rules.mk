# The HDFS jar. Maven runs briefly, so it does better without the optimising compiler.
HDFS_MVN := MAVEN_OPTS="$$MAVEN_OPTS -XX:TieredStopAtLevel=1" mvn --batch-mode --quiet --file

.PHONY: hdfs install-hdfs hdfs-deps lint-hdfs test-hdfs

lint: lint-hdfs
test: hdfs

# Builds target/hdfs/safetimer-hdfs.jar, with the compiler's lints and the unit tests.
hdfs: hdfs-deps
	$(HDFS_MVN) integrations/hdfs/pom.xml package

install-hdfs: hdfs
	$(SUDO) install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/safetimer/hdfs target/hdfs/safetimer-hdfs.jar
	$(SUDO) install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system integrations/hdfs/systemd/*

lint-hdfs: hdfs-deps
	$(HDFS_MVN) integrations/hdfs/pom.xml fmt:check

# CASES narrows it down, as in `make test-hdfs CASES="failover freeze"`.
test-hdfs: binary
	@integrations/hdfs/deps --test
	$(MAKE) install-hdfs SUDO= DESTDIR=target/hdfs/installed PREFIX=/usr/local
	$(HDFS_MVN) integrations/hdfs/lab/pom.xml
	$(CARGO) build --package safetimer-hdfs-suite
	$(SUDO) target/debug/safetimer-hdfs-suite $(BINARY) target/hdfs $(CASES)

hdfs-deps:
	@integrations/hdfs/deps
