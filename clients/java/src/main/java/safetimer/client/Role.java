package safetimer.client;

import java.io.Closeable;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.Map;
import java.util.OptionalLong;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import safetimer.client.SafeTimerException.Kind;

/** A role that this member holds until the incarnation ends. Threads may share it. */
public final class Role implements Closeable {
  private final Connection connection;
  private final Duration patience;
  private final OptionalLong epoch;
  private final CompletableFuture<String> yielded = new CompletableFuture<>();
  private final CompletableFuture<SafeTimerException> ended = new CompletableFuture<>();

  private Role(Connection connection, OptionalLong epoch, Duration patience) {
    this.connection = connection;
    this.epoch = epoch;
    this.patience = patience;
  }

  static Role hold(Connection connection, Reply granted, Duration patience) throws IOException {
    Role role = new Role(connection, granted.optionalInteger("epoch"), patience);
    Thread listener = new Thread(role::listen, "safetimer-role");
    listener.setDaemon(true);
    listener.start();
    return role;
  }

  /** Greater than that of every earlier holder. The {@code sent} rule gives none. */
  public OptionalLong epoch() {
    return epoch;
  }

  /** Completes, with the reason, when the holder should stop: at a switchover, or at the end. */
  public CompletableFuture<String> onYield() {
    return yielded.thenApplyAsync(reason -> reason);
  }

  /** Completes, with the reason, when the role is lost or the agent has gone. */
  public CompletableFuture<String> onEnd() {
    return ended.thenApplyAsync(Throwable::getMessage);
  }

  /** Releases the role, which ends the incarnation. When this returns, the gate is shut. */
  @Override
  public void close() throws IOException {
    try (connection) {
      connection.send("leave", Map.of("cause", "released"));
      SafeTimerException end =
          ended.get(TimeUnit.NANOSECONDS.convert(patience), TimeUnit.NANOSECONDS);
      if (end.kind() != Kind.ENDED) {
        throw new SafeTimerException(end.kind(), end.getMessage(), end);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException("interrupted while releasing the role");
    } catch (ExecutionException | TimeoutException e) {
      throw new SafeTimerException(Kind.TIMEOUT, "the agent has not confirmed the release", e);
    }
  }

  private void listen() {
    SafeTimerException end;
    try (connection) {
      while (true) {
        yielded.complete(connection.await(Connection.FOREVER, "yield").text("reason"));
      }
    } catch (SafeTimerException e) {
      end = e;
    } catch (IOException e) {
      end = new SafeTimerException(Kind.UNAVAILABLE, "the role's connection was closed", e);
    }
    ended.complete(end);
    yielded.complete(end.getMessage());
  }
}
