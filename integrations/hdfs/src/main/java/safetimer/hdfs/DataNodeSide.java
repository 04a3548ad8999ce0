package safetimer.hdfs;

import java.io.IOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.protocol.DatanodeID;
import org.apache.hadoop.ipc.CallerContext;
import org.apache.hadoop.util.Time;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import safetimer.client.Agent;
import safetimer.client.Member;

/** What the hooks in a DataNode call. It is public for them alone. */
public final class DataNodeSide {
  private static final Logger LOG = LoggerFactory.getLogger(DataNodeSide.class);
  private static final String STALL = "safetimer.datanode.stall.timeout";
  private static final String REPORT = "safetimer.datanode.report.timeout";
  private static final long SHORTEST_STALL = 100;
  private static final int EXTENSIONS_PER_STALL = 10;

  private static final AtomicBoolean PACING = new AtomicBoolean();
  private static final Throttle THROTTLE = new Throttle();
  private static volatile Member member;
  private static volatile Loops loops;
  private static volatile long stall;

  private DataNodeSide() {}

  /** Runs before the DataNode opens a port, and stops one that has no gate. */
  public static void start(Configuration conf) {
    stall = millis(STALL, conf.getTrimmed(STALL, "2s"), SHORTEST_STALL, conf);
    long chore = millis(REPORT, conf.getTrimmed(REPORT, "5m"), stall, conf);
    long twoPaces = 2 * stall / EXTENSIONS_PER_STALL;
    loops = new Loops(stall, chore, new RunningClock(Time::monotonicNow, twoPaces));
    try {
      member = Agent.local().attach();
    } catch (IOException e) {
      // The DataNode would bury an IOException under a failure of its own.
      throw new Unsupported("SafeTimer: this DataNode has no gate: " + e.getMessage());
    }
    LinkSide.start();
  }

  /** A bare number is refused: read in the wrong unit, it would fence every DataNode, or none. */
  private static long millis(String key, String text, long least, Configuration conf) {
    if (text.matches("(?i)\\d{1,9}(ms|s|m|h)")) {
      long millis = conf.getTimeDurationHelper(key, text, TimeUnit.MILLISECONDS);
      if (millis >= least && millis <= TimeUnit.HOURS.toMillis(24)) {
        return millis;
      }
    }
    throw new Unsupported(
        "SafeTimer: %s is \"%s\", and must be a whole number with a unit, from %dms to 24h"
            .formatted(key, text, least));
  }

  /** Where the heartbeat loops report their steps. */
  public static Loops loops() {
    return loops;
  }

  /** Puts the claim on the call that this thread is about to make. */
  public static void beginRegistering() {
    Claim claim = new Claim(member.name(), member.incarnation());
    CallerContext.setCurrent(new CallerContext.Builder(claim.encode()).build());
  }

  /** Undoes {@link #beginRegistering}. */
  public static void endRegistering() {
    CallerContext.setCurrent(null);
  }

  /** From here on a NameNode waits for proof, so the DataNode must fence itself if it hangs. */
  public static void registered(DatanodeID self, Thread loop) {
    // Later registrations come from the thread that obeys the NameNode's commands.
    if (Thread.currentThread() != loop) {
      return;
    }
    String expected = Links.PREFIX + self.getXferAddr();
    if (!member.name().equals(expected)) {
      LOG.error(
          "SafeTimer: clients and other DataNodes will wait out their timeouts when this one dies,"
              + " because it is named {}; start it with --name {}",
          member.name(),
          expected);
    }
    loops.watchThisThread();
    if (PACING.compareAndSet(false, true)) {
      Daemons.repeat(Daemons.thread("pace"), stall / EXTENSIONS_PER_STALL, DataNodeSide::pace);
    }
  }

  private static void pace() {
    Loops.Outlook outlook = loops.outlook();
    try {
      if (outlook.left() > 0) {
        member.extend(Duration.ofMillis(outlook.left()));
      }
    } catch (IOException e) {
      if (THROTTLE.allows("agent")) {
        LOG.error("SafeTimer: cannot extend this DataNode's deadline: {}", e.getMessage());
      }
    }
    // The process is killed soon after the deadline, so the evidence is logged just before it.
    if (outlook.left() < 2 * stall / EXTENSIONS_PER_STALL && THROTTLE.allows("stuck")) {
      Throwable place = new Throwable(outlook.nearest().getName());
      place.setStackTrace(outlook.nearest().getStackTrace());
      LOG.error(
          "SafeTimer: a heartbeat loop is stuck, and will fence this DataNode in {} ms",
          outlook.left(),
          place);
    }
  }
}
