package safetimer.hdfs.lab;

import java.io.Closeable;
import java.io.IOException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/** Repeats an operation on a thread, and keeps the longest time that it took. */
final class Worker {
  interface Operation {
    void run() throws IOException;
  }

  private final AtomicInteger left = new AtomicInteger(Integer.MAX_VALUE);
  private final int lastRounds;
  private final FutureTask<Long> task;

  /** The last rounds come after the order to stop, and must be enough to empty any buffer. */
  Worker(Operation operation, long pauseMillis, int lastRounds, Closeable ending) {
    this.lastRounds = lastRounds;
    task =
        new FutureTask<>(
            () -> {
              long longest = 0;
              try (ending) {
                while (left.getAndDecrement() > 0) {
                  long start = System.nanoTime();
                  operation.run();
                  longest = Math.max(longest, System.nanoTime() - start);
                  Thread.sleep(pauseMillis);
                }
              }
              return TimeUnit.NANOSECONDS.toMillis(longest);
            });
    Orders.inBackground(task);
  }

  void stop() {
    left.set(lastRounds);
  }

  long longestMillis() throws InterruptedException, ExecutionException {
    return task.get();
  }
}
