package safetimer.hdfs;

import java.util.function.LongSupplier;

/**
 * The time for which this JVM has run: all but the start of a gap between two readings is left out.
 * The JVM was then frozen because it was muted, which is no stall, or else it paused, which the
 * agent times.
 */
final class RunningClock implements LongSupplier {
  private final LongSupplier real;
  private final long longestStep;
  private long readAt;
  private long run;

  /** It keeps real time only while it is read at least once in each longest step. */
  RunningClock(LongSupplier real, long longestStep) {
    this.real = real;
    this.longestStep = longestStep;
    readAt = real.getAsLong();
  }

  @Override
  public synchronized long getAsLong() {
    long before = readAt;
    readAt = real.getAsLong();
    run += Math.min(readAt - before, longestStep);
    return run;
  }
}
