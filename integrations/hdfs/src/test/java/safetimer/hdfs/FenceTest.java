package safetimer.hdfs;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static safetimer.client.Verdict.ALIVE;
import static safetimer.client.Verdict.DEAD;
import static safetimer.client.Verdict.SUSPECT;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.channels.ServerSocketChannel;
import java.util.Iterator;
import java.util.List;
import org.apache.hadoop.ha.BadFencingConfigurationException;
import org.junit.Test;
import safetimer.client.Report;
import safetimer.client.Verdict;

public class FenceTest {
  private static final InetSocketAddress ANY_PORT = new InetSocketAddress("127.0.0.1", 0);

  private static Report report(Verdict verdict) {
    return new Report(verdict, "namenode@lab.a", "a", "1", "", "");
  }

  private static boolean silenced(Fence.Oracle oracle, long waitMillis) throws Exception {
    try (Socket deaf = new Socket()) {
      deaf.bind(ANY_PORT);
      var address = (InetSocketAddress) deaf.getLocalSocketAddress();
      return new Fence(oracle).isSilenced("namenode@lab.a", address, waitMillis);
    }
  }

  private static boolean silencedAfter(Verdict... verdicts) throws Exception {
    Iterator<Verdict> answers = List.of(verdicts).iterator();
    return silenced(name -> report(answers.next()), 60_000);
  }

  @Test
  public void waitsOutSuspicion() throws Exception {
    assertTrue(silencedAfter(SUSPECT, SUSPECT, DEAD));
  }

  @Test
  public void failsWithoutProof() throws Exception {
    assertFalse(silencedAfter(ALIVE));
    assertFalse(silencedAfter(SUSPECT, ALIVE));
    assertFalse(silenced(name -> report(SUSPECT), 50));
    Fence.Oracle down =
        name -> {
          throw new IOException("no agent");
        };
    assertEquals("no agent", assertThrows(IOException.class, () -> silenced(down, 0)).getMessage());
  }

  @Test
  public void failsIfSomethingUngatedListens() throws Exception {
    try (ServerSocketChannel server = ServerSocketChannel.open().bind(ANY_PORT)) {
      var address = (InetSocketAddress) server.getLocalAddress();
      assertFalse(new Fence(name -> report(DEAD)).isSilenced("namenode@lab.a", address, 0));
    }
  }

  @Test
  public void takesOnlyMilliseconds() throws Exception {
    Fence fence = new Fence();
    fence.checkArgs(null);
    fence.checkArgs(" 3000 ");
    for (String bad : List.of("3s", "-1", "1e3", "9".repeat(30))) {
      assertThrows(BadFencingConfigurationException.class, () -> fence.checkArgs(bad));
    }
  }
}
