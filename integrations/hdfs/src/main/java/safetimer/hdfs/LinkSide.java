package safetimer.hdfs;

import java.io.IOException;
import java.net.SocketAddress;
import java.nio.channels.SocketChannel;

/** What the hook on Hadoop's outgoing connections calls. It is public for that hook alone. */
public final class LinkSide {
  private static final Links LINKS = new Links();

  private LinkSide() {}

  static void start() {
    Feed.start("A wait for a dead DataNode takes HDFS's own timeout.", () -> {}, LINKS::learn);
  }

  /** Connects to a DataNode that is under SafeTimer, or returns false to leave it to Hadoop. */
  public static boolean connect(SocketChannel channel, SocketAddress peer, int timeoutMillis)
      throws IOException {
    return LINKS.connect(channel, peer, timeoutMillis);
  }
}
