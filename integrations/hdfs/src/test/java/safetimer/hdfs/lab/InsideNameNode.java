package safetimer.hdfs.lab;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeDescriptor;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeManager;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.net.DNSToSwitchMapping;
import org.apache.hadoop.util.ServicePlugin;

/** Prints each change in what a NameNode thinks of its DataNodes, and holds the NameNode up. */
public final class InsideNameNode implements ServicePlugin {
  private static final long POLL_NANOS = TimeUnit.MILLISECONDS.toNanos(10);
  private static volatile String heldHost = "";

  private final Map<String, String> states = new ConcurrentHashMap<>();
  private NameNode node;
  private DatanodeManager manager;

  /** A NameNode looks a DataNode's rack up in the middle of its registration. */
  public static final class Racks implements DNSToSwitchMapping {
    @Override
    public List<String> resolve(List<String> names) {
      if (names.contains(heldHost)) {
        System.out.println("holding a registration");
      }
      while (names.contains(heldHost)) {
        LockSupport.parkNanos(POLL_NANOS);
      }
      return names.stream().map(name -> "/default-rack").toList();
    }

    @Override
    public void reloadCachedMappings() {}

    @Override
    public void reloadCachedMappings(List<String> names) {}
  }

  @Override
  public void start(Object service) {
    node = (NameNode) service;
    manager = node.getNamesystem().getBlockManager().getDatanodeManager();
    Orders.inBackground(this::printChanges);
    Orders.inBackground(() -> Orders.serve(this::obey));
  }

  private Object obey(String order, String argument) {
    switch (order) {
      case "lock" -> node.getNamesystem().writeLock();
      case "unlock" -> node.getNamesystem().writeUnlock();
      case "hold-registration" -> heldHost = argument;
      case "state" -> {
        return states.getOrDefault(argument, "unknown");
      }
      case "maintain" -> maintain(argument);
      case "replicas" -> {
        return manager.getDatanodeByHost(argument).numBlocks();
      }
      case "pool" -> {
        return node.getNamesystem().getBlockPoolId();
      }
      case "role" -> {
        return node.getState();
      }
      default -> throw new IllegalArgumentException(order);
    }
    return "";
  }

  private void maintain(String address) {
    node.getNamesystem().writeLock();
    manager
        .getDatanodeAdminManager()
        .startMaintenance(manager.getDatanodeByHost(address), Long.MAX_VALUE);
    node.getNamesystem().writeUnlock();
  }

  private void printChanges() {
    long staleInterval = new HdfsConfiguration().getLong("dfs.namenode.stale.datanode.interval", 0);
    while (true) {
      for (DatanodeDescriptor each : manager.getDatanodes()) {
        // A first registration lists a DataNode a moment before it marks it alive.
        if (!each.isAlive() && !states.containsKey(each.getIpAddr())) {
          continue;
        }
        String state = stateOf(each, staleInterval);
        if (!state.equals(states.put(each.getIpAddr(), state))) {
          System.out.println("state " + each.getIpAddr() + " " + state);
        }
      }
      LockSupport.parkNanos(POLL_NANOS);
    }
  }

  private static String stateOf(DatanodeDescriptor node, long staleInterval) {
    if (!node.isAlive()) {
      return "dead";
    }
    if (node.isStale(staleInterval)) {
      return "stale";
    }
    var storages = node.getStorageInfos();
    return storages.length > 0 && storages[0].getBlockReportCount() > 0 ? "live" : "joining";
  }

  @Override
  public void stop() {}

  @Override
  public void close() {}
}
