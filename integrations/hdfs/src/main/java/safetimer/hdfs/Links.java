package safetimer.hdfs;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.nio.channels.SocketChannel;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.LoggerFactory;
import safetimer.client.Report;
import safetimer.client.Verdict;

/**
 * This process's connections to DataNodes. A muted DataNode cannot close them, so they are ended
 * here on proof of its death, and HDFS recovers as it does from a DataNode that was killed.
 */
final class Links {
  /** A DataNode's member name is this and its transfer address. */
  static final String PREFIX = "datanode@";

  /** The time that an address gets to accept a connection after its incarnation has died. */
  static final int DOUBTED_MILLIS = 250;

  private static final class Peer {
    final Set<SocketChannel> channels = Collections.newSetFromMap(new WeakHashMap<>());

    /** The incarnation that is alive at the address, or null. */
    String incarnation;

    /** Its last incarnation is dead, and nothing has accepted a connection since. */
    boolean doubted;
  }

  private final Map<String, Peer> peers = new ConcurrentHashMap<>();

  boolean connect(SocketChannel channel, SocketAddress address, int timeoutMillis)
      throws IOException {
    if (!(address instanceof InetSocketAddress inet) || inet.isUnresolved()) {
      return false;
    }
    Peer peer = peer(PREFIX + inet.getAddress().getHostAddress() + ":" + inet.getPort());
    boolean doubted;
    synchronized (peer) {
      // An address is tracked even before its first verdict, which may be on its way.
      peer.channels.add(channel);
      doubted = peer.doubted;
      if (!channel.isBlocking() || (peer.incarnation == null && !doubted)) {
        return false;
      }
    }
    // A dead address is still tried, since a DataNode may be back there without SafeTimer.
    boolean shorten = doubted && (timeoutMillis == 0 || timeoutMillis > DOUBTED_MILLIS);
    try {
      // Unlike Hadoop's way of waiting, this one ends when another thread closes the channel.
      channel.socket().connect(address, shorten ? DOUBTED_MILLIS : timeoutMillis);
    } catch (IOException e) {
      channel.close();
      throw e;
    }
    if (doubted) {
      synchronized (peer) {
        peer.doubted = false;
      }
    }
    return true;
  }

  void learn(Report report) {
    if (!report.member().startsWith(PREFIX)) {
      return;
    }
    Peer peer = peer(report.member());
    List<SocketChannel> doomed = List.of();
    synchronized (peer) {
      if (report.verdict() == Verdict.ALIVE) {
        peer.incarnation = report.incarnation();
        peer.doubted = false;
      } else if (report.isDead() && report.incarnation().equals(peer.incarnation)) {
        peer.incarnation = null;
        peer.doubted = true;
        doomed = peer.channels.stream().filter(SocketChannel::isOpen).toList();
        peer.channels.clear();
      } else if (report.isDead() && peer.incarnation == null) {
        peer.doubted = true;
      }
    }
    doomed.forEach(Links::end);
    if (!doomed.isEmpty()) {
      LoggerFactory.getLogger(Links.class)
          .warn(
              "SafeTimer: ended {} connections to {} ({}), which is proven dead: {}",
              doomed.size(),
              report.member(),
              report.incarnation(),
              report.reason());
    }
  }

  private Peer peer(String member) {
    return peers.computeIfAbsent(member, name -> new Peer());
  }

  private static void end(SocketChannel channel) {
    try {
      if (channel.isConnected()) {
        // Closing it would not wake a thread that waits in a selector.
        channel.shutdownInput().shutdownOutput();
      } else {
        channel.close();
      }
    } catch (IOException e) {
      // Its owner has closed it meanwhile.
    }
  }
}
