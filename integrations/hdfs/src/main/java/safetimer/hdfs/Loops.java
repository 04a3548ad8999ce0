package safetimer.hdfs;

import java.util.HashMap;
import java.util.Map;
import java.util.function.LongSupplier;

/**
 * How long each of a DataNode's heartbeat loops, one for each NameNode, may take over its next
 * step. Times are in milliseconds. A step is reported by the loop's own thread, and ignored from
 * any other.
 */
public final class Loops {
  /** The loop that is nearest to its deadline, or null if none has one. */
  record Outlook(Thread nearest, long left) {}

  private static final class Loop {
    long allowance;
    long deadline;
  }

  private final long stall;
  private final long chore;
  private final LongSupplier clock;
  private final Map<Thread, Loop> loops = new HashMap<>();
  private int loading;
  private long excusedUntil = Long.MIN_VALUE;

  Loops(long stall, long chore, LongSupplier clock) {
    this.stall = stall;
    this.chore = chore;
    this.clock = clock;
  }

  synchronized void watchThisThread() {
    loops.put(Thread.currentThread(), new Loop());
    endChore();
  }

  /** The operator has taken this loop's NameNode away. */
  public synchronized void forget(Thread thread) {
    loops.remove(thread);
  }

  /** The time that a NameNode takes says nothing about this DataNode. */
  public synchronized void awaitNameNode() {
    own().deadline = Long.MAX_VALUE;
  }

  /** The loop is about to sleep for at most this long. */
  public synchronized void rest(long millis) {
    Loop loop = own();
    loop.deadline = clock.getAsLong() + Math.max(0, millis) + loop.allowance;
  }

  /** The loop is back in its own code. */
  public void resume() {
    rest(0);
  }

  /** The loop starts work whose length grows with the number of blocks. */
  public synchronized void beginChore() {
    own().allowance = chore;
    resume();
  }

  /** Undoes {@link #beginChore}. */
  public synchronized void endChore() {
    own().allowance = stall;
    resume();
  }

  /** Any thread starts to load a block pool, with locks that the loops of other pools need. */
  public synchronized void beginLoading() {
    loading++;
    excusedUntil = clock.getAsLong() + chore;
  }

  /** Undoes {@link #beginLoading}. */
  public synchronized void endLoading() {
    if (--loading == 0) {
      excusedUntil = clock.getAsLong() + stall;
    }
  }

  /** What is left never exceeds the stall timeout, which thus also bounds a pause of the JVM. */
  synchronized Outlook outlook() {
    long now = clock.getAsLong();
    Thread nearest = null;
    long deadline = Long.MAX_VALUE;
    for (Map.Entry<Thread, Loop> entry : loops.entrySet()) {
      if (entry.getValue().deadline < deadline) {
        nearest = entry.getKey();
        deadline = entry.getValue().deadline;
      }
    }
    return new Outlook(nearest, Math.min(Math.max(deadline, excusedUntil), now + stall) - now);
  }

  private Loop own() {
    return loops.getOrDefault(Thread.currentThread(), new Loop());
  }
}
