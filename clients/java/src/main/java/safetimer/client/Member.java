package safetimer.client;

import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import safetimer.client.SafeTimerException.Kind;

/** The incarnation that this process belongs to. Threads may share it, and it needs no closing. */
public final class Member {
  private static final int USUAL_PRIORITY = 100;

  private final Agent agent;
  private final String name;
  private final String host;
  private final String incarnation;
  private final Duration timeout;

  /** The agent's clock is at least this many microseconds ahead of ours. */
  private final AtomicLong clockLead = new AtomicLong(Long.MIN_VALUE);

  Member(Agent agent, Reply attached) throws SafeTimerException {
    this.agent = agent;
    name = attached.text("member");
    host = attached.text("host");
    incarnation = attached.text("incarnation");
    timeout = Duration.ofMillis(attached.integer("timeout_ms"));
    noteClock(attached);
  }

  /** The member's name. */
  public String name() {
    return name;
  }

  /** This host's name in the cluster. */
  public String host() {
    return host;
  }

  /** The id of this life of the member, for peers to pass to {@link Agent#check}. */
  public String incarnation() {
    return incarnation;
  }

  /** The cluster's timeout. */
  public Duration timeout() {
    return timeout;
  }

  /**
   * Sends a heartbeat, and returns whether it was proven before the lease lapsed. False is final:
   * the gate is shut. It does not move the deadline of {@link #extend}.
   */
  public boolean heartbeat() throws IOException {
    try {
      noteClock(agent.call("heartbeat", Map.of(), "proven"));
      return true;
    } catch (SafeTimerException e) {
      if (e.kind() == Kind.ENDED) {
        return false;
      }
      throw e;
    }
  }

  /**
   * Fences the member after {@code span}, counted from this call, unless it is called again by
   * then. The gate obeys the earlier of this deadline and the proven lease.
   *
   * @param span from 1 ms to 24 hours
   * @throws SafeTimerException of kind {@code ENDED} if it is too late
   */
  public void extend(Duration span) throws IOException {
    long from = Math.floorDiv(System.nanoTime(), 1000) + clockLead.get();
    long millis = Math.max(0, TimeUnit.MILLISECONDS.convert(span));
    noteClock(agent.call("extend", Map.of("from_us", from, "millis", millis), "extended"));
  }

  /** Stands by until this member holds the role. An interrupt withdraws it. */
  public Role acquire(String role) throws IOException {
    return acquire(role, USUAL_PRIORITY, Connection.FOREVER);
  }

  /**
   * Stands by until this member holds the role, or withdraws after {@code limit}.
   *
   * @param priority from 0 to 255; the highest standby takes a vacant role, and 100 is usual
   * @throws SafeTimerException of kind {@code TIMEOUT} at the limit
   */
  public Role acquire(String role, int priority, Duration limit) throws IOException {
    Connection connection = agent.stream("acquire", Map.of("role", role, "priority", priority));
    try {
      return Role.hold(connection, connection.await(limit, "granted"), agent.patience());
    } catch (IOException e) {
      connection.close();
      if (e instanceof SafeTimerException failure && failure.kind() == Kind.TIMEOUT) {
        throw new SafeTimerException(Kind.TIMEOUT, "the role " + role + " was not granted in time");
      }
      throw e;
    }
  }

  private void noteClock(Reply reply) throws SafeTimerException {
    long lead = reply.integer("clock_us") - Math.floorDiv(reply.receivedNanos(), 1000) - 1;
    clockLead.accumulateAndGet(lead, Math::max);
  }
}
