package safetimer.hdfs;

import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.slf4j.LoggerFactory;

/** The jar's threads, none of which keeps a JVM alive. */
final class Daemons {
  private Daemons() {}

  static ScheduledExecutorService thread(String name) {
    return Executors.newSingleThreadScheduledExecutor(
        work -> {
          Thread thread = new Thread(work, "safetimer-" + name);
          thread.setDaemon(true);
          return thread;
        });
  }

  static void repeat(ScheduledExecutorService thread, long pauseMillis, Runnable work) {
    thread.scheduleWithFixedDelay(logged(work), 0, pauseMillis, TimeUnit.MILLISECONDS);
  }

  /** An executor would hide a failure, and never repeat the work. */
  static Runnable logged(Runnable work) {
    return () -> {
      try {
        work.run();
      } catch (RuntimeException | Error e) {
        LoggerFactory.getLogger(Daemons.class).error("SafeTimer: unexpected failure", e);
      }
    };
  }
}
