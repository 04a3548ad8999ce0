package safetimer.hdfs;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static safetimer.client.Verdict.ALIVE;
import static safetimer.client.Verdict.DEAD;
import static safetimer.client.Verdict.SUSPECT;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.SocketChannel;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.hadoop.net.SocketInputStream;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.Timeout;
import safetimer.client.Report;
import safetimer.client.Verdict;

public class LinksTest {
  @Rule public final Timeout timeout = Timeout.seconds(60);

  private final Links links = new Links();
  private ServerSocket server;

  @Before
  public void listen() throws IOException {
    server = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"));
  }

  @After
  public void close() throws IOException {
    server.close();
  }

  private void tell(String incarnation, Verdict verdict) {
    String name = "datanode@127.0.0.1:" + server.getLocalPort();
    links.learn(new Report(verdict, name, "a", incarnation, "", ""));
  }

  private SocketChannel connect() throws IOException {
    SocketChannel channel = SocketChannel.open();
    assertTrue(links.connect(channel, server.getLocalSocketAddress(), 0));
    return channel;
  }

  /** A listener with a full queue answers nothing, like a muted one. */
  private void fillQueue() throws IOException {
    while (true) {
      try (Socket socket = new Socket()) {
        socket.connect(server.getLocalSocketAddress(), 200);
      } catch (SocketTimeoutException e) {
        return;
      }
    }
  }

  private static void startAndLetBlock(FutureTask<?> task) throws InterruptedException {
    new Thread(task).start();
    Thread.sleep(200);
    assertFalse(task.isDone());
  }

  @Test
  public void aDeathWakesHadoopsReader() throws Exception {
    tell("1", ALIVE);
    try (SocketInputStream in = new SocketInputStream(connect(), 0)) {
      FutureTask<Integer> read = new FutureTask<>(() -> in.read(new byte[1], 0, 1));
      startAndLetBlock(read);
      tell("1", DEAD);
      assertEquals(-1, (int) read.get());
    }
  }

  @Test
  public void aDeathEndsAConnectAndShortensTheNext() throws Exception {
    tell("1", ALIVE);
    fillQueue();
    FutureTask<SocketChannel> pending = new FutureTask<>(this::connect);
    startAndLetBlock(pending);
    tell("1", DEAD);
    Throwable cause = assertThrows(ExecutionException.class, pending::get).getCause();
    assertTrue(cause instanceof ClosedChannelException || cause instanceof SocketTimeoutException);
    assertThrows(SocketTimeoutException.class, this::connect);
  }

  @Test
  public void suspicionAndALateVerdictEndNothing() throws Exception {
    tell("1", ALIVE);
    tell("2", ALIVE);
    try (SocketChannel channel = connect()) {
      tell("2", SUSPECT);
      tell("1", DEAD);
      assertFalse(channel.socket().isInputShutdown());
      tell("2", DEAD);
      assertTrue(channel.socket().isInputShutdown());
    }
  }

  @Test
  public void aDataNodeThatIsBackWithoutSafeTimerIsLeftToHadoop() throws Exception {
    tell("1", ALIVE);
    tell("1", DEAD);
    try (SocketChannel first = connect();
        SocketChannel second = SocketChannel.open()) {
      assertFalse(links.connect(second, server.getLocalSocketAddress(), 0));
      tell("1", DEAD);
      assertFalse(first.socket().isInputShutdown());
    }
  }
}
