package safetimer.client;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;

/**
 * This host's agent. It is immutable and holds no connection, so threads may share it, and it works
 * across restarts of the agent.
 *
 * <p>Calls fail with a {@link SafeTimerException}, or with an {@link
 * java.io.InterruptedIOException} if their thread is interrupted.
 */
public final class Agent {
  private final Path runDir;
  private final Duration patience;

  private Agent(Path runDir, Duration patience) {
    this.runDir = Objects.requireNonNull(runDir);
    this.patience = patience;
  }

  /** The agent in {@code SAFETIMER_RUN_DIR}, or else in {@code /run/safetimer}. */
  public static Agent local() {
    String runDir = System.getenv("SAFETIMER_RUN_DIR");
    return at(Path.of(runDir == null || runDir.isEmpty() ? "/run/safetimer" : runDir));
  }

  /** The agent that has this run directory. */
  public static Agent at(Path runDir) {
    return new Agent(runDir, Duration.ofSeconds(5));
  }

  /** Sets how long a call waits beyond the time that the agent announces. The default is 5 s. */
  public Agent withPatience(Duration patience) {
    if (patience.isNegative() || patience.isZero()) {
      throw new IllegalArgumentException("the patience must be positive, and is " + patience);
    }
    return new Agent(runDir, patience);
  }

  /** The member that this process belongs to. It must be running under {@code safetimer run}. */
  public Member attach() throws IOException {
    return new Member(this, call("attach", Map.of(), "attached"));
  }

  /** The verdict on a name, which is dead only if every incarnation of it is. */
  public Report check(String member) throws IOException {
    return ask(member, Map.of("member", member));
  }

  /** The verdict on one incarnation. */
  public Report check(String member, String incarnation) throws IOException {
    return ask(member, Map.of("member", member, "incarnation", incarnation));
  }

  /** The present verdicts and holders, then each change. */
  public Watch watch() throws IOException {
    return new Watch(stream("watch", Map.of()));
  }

  private Report ask(String member, Map<String, ?> question) throws IOException {
    Reply about = call("is_dead", question, "answer").objectOrNull("about");
    if (about == null) {
      String reason = "this host knows no such member or incarnation";
      return new Report(Verdict.SUSPECT, member, null, null, "unknown-member", reason);
    }
    return about.report("verdict");
  }

  Reply call(String request, Map<String, ?> keys, String answer) throws IOException {
    try (Connection connection = new Connection(runDir, patience)) {
      return connection.ask(request, keys, answer);
    }
  }

  /** Returns once the agent has accepted a request whose replies may take any time. */
  Connection stream(String request, Map<String, ?> keys) throws IOException {
    Connection connection = new Connection(runDir, patience);
    try {
      connection.ask(request, keys, "wait");
      return connection;
    } catch (IOException e) {
      connection.close();
      throw e;
    }
  }

  Duration patience() {
    return patience;
  }
}
