package safetimer.hdfs;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Lets a lasting fault be logged again and again without flooding the log. */
final class Throttle {
  private static final long PERIOD = TimeUnit.SECONDS.toNanos(30);

  private final Map<String, Long> logged = new HashMap<>();

  synchronized boolean allows(String subject) {
    long now = System.nanoTime();
    logged.values().removeIf(then -> now - then > PERIOD);
    return logged.putIfAbsent(subject, now) == null;
  }
}
