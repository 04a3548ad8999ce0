package safetimer.client;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;
import org.junit.rules.Timeout;
import safetimer.client.SafeTimerException.Kind;

public class AgentTest {
  @Rule public final TemporaryFolder folder = new TemporaryFolder();
  @Rule public final Timeout timeout = Timeout.seconds(60);
  private ServerSocketChannel listener;
  private Agent agent;

  @Before
  public void listen() throws IOException {
    Path runDir = folder.getRoot().toPath();
    listener = ServerSocketChannel.open(StandardProtocolFamily.UNIX);
    listener.bind(UnixDomainSocketAddress.of(runDir.resolve("control.sock")), 1);
    agent = Agent.at(runDir).withPatience(Duration.ofDays(1_000_000));
  }

  @After
  public void close() throws IOException {
    listener.close();
  }

  @Test
  public void anInterruptEndsACallAndStaysSet() {
    Thread.currentThread().interrupt();
    assertThrows(InterruptedIOException.class, () -> agent.check("db"));
    assertTrue(Thread.interrupted());
  }

  @Test
  public void anotherThreadCanCloseAWatch() throws Exception {
    FutureTask<Watch> opening = new FutureTask<>(agent::watch);
    new Thread(opening).start();
    try (SocketChannel served = listener.accept()) {
      served.write(StandardCharsets.UTF_8.encode("{\"reply\":\"wait\",\"millis\":null}\n"));
      FutureTask<Event> next = new FutureTask<>(opening.get()::next);
      new Thread(next).start();
      Thread.sleep(10);
      opening.get().close();
      Throwable failure = assertThrows(ExecutionException.class, next::get).getCause();
      assertTrue(failure.toString(), failure instanceof ClosedChannelException);
    }
  }

  @Test
  public void aStoppedAgentWithAFullBacklogHoldsNobodyUp() {
    Agent hasty = agent.withPatience(Duration.ofMillis(10));
    for (Kind kind : new Kind[] {Kind.TIMEOUT, Kind.TIMEOUT, Kind.UNAVAILABLE}) {
      assertEquals(kind, assertThrows(SafeTimerException.class, () -> hasty.check("db")).kind());
    }
  }
}
