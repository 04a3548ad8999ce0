package safetimer.hdfs;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.ha.BadFencingConfigurationException;
import org.apache.hadoop.ha.FenceMethod;
import org.apache.hadoop.ha.HAServiceProtocol;
import org.apache.hadoop.ha.HAServiceProtocol.HAServiceState;
import org.apache.hadoop.ha.HAServiceTarget;
import org.apache.hadoop.hdfs.DFSConfigKeys;
import org.apache.hadoop.hdfs.DFSUtil;
import org.apache.hadoop.hdfs.HAUtil;
import org.apache.hadoop.hdfs.server.namenode.FSNamesystem;
import org.apache.hadoop.ipc.RPC;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import safetimer.client.Agent;
import safetimer.client.Report;
import safetimer.client.Verdict;

/**
 * A method for {@code dfs.ha.fencing.methods} that succeeds when the old active NameNode is proven
 * dead. Its optional argument is the number of milliseconds to wait for proof.
 */
public final class Fence extends Configured implements FenceMethod {
  private static final Logger LOG = LoggerFactory.getLogger(Fence.class);
  private static final long USUAL_WAIT_MILLIS = 5000;
  private static final long POLL_MILLIS = 20;
  private static final int KNOCK_MILLIS = 250;
  private static final int STATUS_MILLIS = 5000;

  /** Gives the verdict on a name. */
  interface Oracle {
    Report check(String member) throws IOException;
  }

  private final Oracle oracle;

  /** Asks this host's agent. */
  public Fence() {
    this(Agent.local()::check);
  }

  Fence(Oracle oracle) {
    this.oracle = oracle;
  }

  /**
   * Stops a NameNode that this method could pass as fenced while it speaks: one that runs without a
   * gate, or under another name, while its own name is dead, or one whose edits the kernel sends
   * for it. It is public for a hook alone.
   */
  public static void requireGate(Configuration conf) throws IOException {
    String service = DFSUtil.getNamenodeNameServiceId(conf);
    String methods = conf.get(DFSConfigKeys.DFS_HA_FENCE_METHODS_KEY, "");
    if (!HAUtil.isHAEnabled(conf, service) || !methods.contains(Fence.class.getName())) {
      return;
    }
    requireGatedEdits(conf);
    String expected = memberName(service, HAUtil.getNameNodeId(conf, service));
    String advice =
        "SafeTimer fences this NameNode, so start it with `safetimer run --name "
            + expected
            + "`: ";
    String name;
    try {
      name = Agent.local().attach().name();
    } catch (IOException e) {
      throw new IOException(advice + e.getMessage(), e);
    }
    if (!name.equals(expected)) {
      throw new IOException(advice + "it is named " + name);
    }
  }

  private static void requireGatedEdits(Configuration conf) throws IOException {
    for (URI edits : FSNamesystem.getSharedEditsDirs(conf)) {
      if ("file".equalsIgnoreCase(edits.getScheme())) {
        throw new IOException(
            ("SafeTimer cannot fence this NameNode, because its gate does not stop writes to the"
                    + " shared edits in %s. Move the edits to JournalNodes, or remove %s from %s.")
                .formatted(edits, Fence.class.getName(), DFSConfigKeys.DFS_HA_FENCE_METHODS_KEY));
      }
    }
  }

  @Override
  public void checkArgs(String args) throws BadFencingConfigurationException {
    waitMillis(args);
  }

  @Override
  public boolean tryFence(HAServiceTarget target, String args)
      throws BadFencingConfigurationException {
    Map<String, String> parameters = target.getFencingParameters();
    String service = parameters.get("nameserviceid");
    String id = parameters.get("namenodeid");
    if (service == null || id == null) {
      throw new BadFencingConfigurationException("SafeTimer fences only NameNodes, not " + target);
    }
    String member = memberName(service, id);
    try {
      if (isSuccessor(target, id)) {
        return stateOf(target) == HAServiceState.STANDBY;
      }
      return isSilenced(member, target.getAddress(), waitMillis(args));
    } catch (IOException e) {
      LOG.error("SafeTimer: cannot fence {}: {}", member, e.getMessage());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    return false;
  }

  /**
   * {@code haadmin -failover} calls each method on the NameNode that is to become active, and then
   * on the one to fence. It marks both, but a failback swaps the two and leaves the marks as they
   * were. What tells them apart is that Hadoop always uses the fencer of the one to fence, whose
   * configuration has that NameNode's id.
   */
  private boolean isSuccessor(HAServiceTarget target, String id) {
    String fenced = getConf().get(DFSConfigKeys.DFS_HA_NAMENODE_ID_KEY, id);
    return target.getTransitionTargetHAStatus() != null && !id.equals(fenced);
  }

  /** It asks about the name, because any incarnation of it may have become active. */
  boolean isSilenced(String member, InetSocketAddress address, long waitMillis)
      throws IOException, InterruptedException {
    long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(waitMillis);
    Report report = oracle.check(member);
    while (report.verdict() == Verdict.SUSPECT && System.nanoTime() - deadline < 0) {
      Thread.sleep(POLL_MILLIS);
      report = oracle.check(member);
    }
    if (!report.isDead()) {
      LOG.warn("SafeTimer: {} is not proven dead: {}", member, report.reason());
      return false;
    }
    if (accepts(address)) {
      LOG.error(
          "SafeTimer: {} is dead, but something without its gate listens on {}", member, address);
      return false;
    }
    LOG.info(
        "SafeTimer: {} ({}) is proven dead: {}", member, report.incarnation(), report.reason());
    return true;
  }

  private HAServiceState stateOf(HAServiceTarget target) throws IOException {
    HAServiceProtocol proxy = target.getProxy(getConf(), STATUS_MILLIS);
    try {
      return proxy.getServiceStatus().getState();
    } finally {
      RPC.stopProxy(proxy);
    }
  }

  private static boolean accepts(InetSocketAddress address) {
    try (Socket socket = new Socket()) {
      socket.connect(address, KNOCK_MILLIS);
      return true;
    } catch (IOException e) {
      return false;
    }
  }

  private static String memberName(String service, String id) {
    return "namenode@" + service + "." + id;
  }

  private static long waitMillis(String args) throws BadFencingConfigurationException {
    if (args == null || args.isBlank()) {
      return USUAL_WAIT_MILLIS;
    }
    if (!args.strip().matches("\\d{1,7}")) {
      throw new BadFencingConfigurationException(
          "the argument of %s is the milliseconds to wait for proof, up to 9999999, and not \"%s\""
              .formatted(Fence.class.getName(), args));
    }
    return Long.parseLong(args.strip());
  }
}
