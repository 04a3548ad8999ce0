package safetimer.client;

import java.io.Closeable;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import safetimer.client.SafeTimerException.Kind;

/** One request and its replies. One thread may read while another sends or closes. */
final class Connection implements Closeable {
  static final Duration FOREVER = Duration.ofDays(100 * 365);

  private static final int VERSION = 1;
  private static final int MAX_REPLY = 65536;
  private static final long MAX_ANNOUNCED_MILLIS = TimeUnit.HOURS.toMillis(1);

  private final Duration patience;
  private final SocketChannel channel;
  private Selector selector;
  private ByteBuffer unread = ByteBuffer.allocate(512);
  private long receivedNanos;

  Connection(Path runDir, Duration patience) throws IOException {
    this.patience = patience;
    Path path = runDir.resolve("control.sock");
    channel = SocketChannel.open(StandardProtocolFamily.UNIX);
    try {
      selector = Selector.open();
      // A blocking connect would wait for ever on a stopped agent whose backlog is full.
      channel.configureBlocking(false).register(selector, SelectionKey.OP_READ);
      channel.connect(UnixDomainSocketAddress.of(path));
    } catch (IOException e) {
      close();
      throw new SafeTimerException(
          Kind.UNAVAILABLE,
          "no agent is listening on %s (%s); start `safetimer agent`, or point SAFETIMER_RUN_DIR at its run directory"
              .formatted(path, e.getMessage()),
          e);
    }
  }

  Reply ask(String request, Map<String, ?> keys, String answer) throws IOException {
    send(request, keys);
    return await(patience, answer);
  }

  void send(String request, Map<String, ?> keys) {
    Map<String, Object> message = new LinkedHashMap<>(keys);
    message.put("version", VERSION);
    message.put("request", request);
    try {
      // A request that the agent would accept always fits in the socket's buffer.
      channel.write(StandardCharsets.UTF_8.encode(Json.write(message) + "\n"));
    } catch (IOException e) {
      // An agent that turns a connection away says why first, and the next read finds that.
    }
  }

  /** Skips to a reply of this kind, within the limit plus the time that the agent announces. */
  Reply await(Duration limit, String kind) throws IOException {
    long span = Math.min(TimeUnit.NANOSECONDS.convert(limit), FOREVER.toNanos());
    long deadline = System.nanoTime() + Math.max(0, span);
    long announced = 0;
    while (true) {
      Reply reply = read(deadline + TimeUnit.MILLISECONDS.toNanos(announced));
      String found = reply.text("reply");
      if (found.equals(kind)) {
        return reply;
      }
      switch (found) {
        case "wait" ->
            announced = Math.min(reply.optionalInteger("millis").orElse(0), MAX_ANNOUNCED_MILLIS);
        case "refused" -> throw new SafeTimerException(Kind.REFUSED, reply.text("message"));
        case "ungated" -> throw new SafeTimerException(Kind.NOT_GATED, reply.text("message"));
        case "ended" ->
            throw new SafeTimerException(
                Kind.ENDED,
                "this member has ended (" + reply.text("cause") + "): " + reply.text("reason"));
        default -> {}
      }
    }
  }

  private Reply read(long deadline) throws IOException {
    int end = 0;
    while (true) {
      for (; end < unread.position(); end++) {
        if (unread.get(end) == '\n') {
          return take(end);
        }
      }
      if (!unread.hasRemaining()) {
        if (unread.capacity() >= MAX_REPLY) {
          throw SafeTimerException.garbled("a reply is longer than " + MAX_REPLY + " bytes");
        }
        unread = ByteBuffer.allocate(unread.capacity() * 2).put(unread.flip());
      }
      fill(deadline);
    }
  }

  private Reply take(int end) throws SafeTimerException {
    try {
      String line = StandardCharsets.UTF_8.newDecoder().decode(unread.slice(0, end)).toString();
      return new Reply(Json.readObject(line), receivedNanos);
    } catch (CharacterCodingException e) {
      throw SafeTimerException.garbled("a reply is not UTF-8");
    } finally {
      unread.flip().position(end + 1).compact();
    }
  }

  private void fill(long deadline) throws IOException {
    long left = deadline - System.nanoTime();
    if (left <= 0) {
      throw new SafeTimerException(Kind.TIMEOUT, "no answer came from the agent in time");
    }
    int count;
    try {
      selector.select(key -> {}, TimeUnit.NANOSECONDS.toMillis(left) + 1);
      if (Thread.currentThread().isInterrupted()) {
        throw new InterruptedIOException("interrupted while waiting for the agent");
      }
      count = channel.read(unread);
      receivedNanos = System.nanoTime();
    } catch (ClosedSelectorException e) {
      throw new ClosedChannelException();
    } catch (ClosedChannelException | InterruptedIOException e) {
      throw e;
    } catch (IOException e) {
      throw new SafeTimerException(Kind.UNAVAILABLE, "the agent closed the connection", e);
    }
    if (count < 0) {
      throw new SafeTimerException(Kind.UNAVAILABLE, "the agent closed the connection");
    }
  }

  @Override
  public void close() throws IOException {
    try (channel) {
      if (selector != null) {
        selector.close();
      }
    }
  }
}
