package safetimer.client;

import java.io.Closeable;
import java.io.IOException;

/** The present verdicts and holders, then each change. Any thread may close it. */
public final class Watch implements Closeable {
  private final Connection connection;

  Watch(Connection connection) {
    this.connection = connection;
  }

  /**
   * Blocks until the next event. After a failure, start a new watch.
   *
   * @throws java.nio.channels.ClosedChannelException once the watch is closed
   */
  public synchronized Event next() throws IOException {
    while (true) {
      Reply reply = connection.await(Connection.FOREVER, "event");
      switch (reply.text("event")) {
        case "alive", "suspect", "dead":
          return reply.report("event");
        case "role":
          return new Holder(
              reply.text("role"),
              reply.textOrNull("host"),
              reply.textOrNull("incarnation"),
              reply.optionalInteger("epoch"));
        default:
          continue;
      }
    }
  }

  @Override
  public void close() throws IOException {
    connection.close();
  }
}
