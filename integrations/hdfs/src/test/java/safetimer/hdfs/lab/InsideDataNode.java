package safetimer.hdfs.lab;

import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.hdfs.client.BlockReportOptions;
import org.apache.hadoop.hdfs.server.common.DataNodeLockManager.LockLevel;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.datanode.DataNodeFaultInjector;
import org.apache.hadoop.util.ServicePlugin;

/** Plays the faults that arise inside a DataNode. */
public final class InsideDataNode implements ServicePlugin {
  private static final long SLOW_REPORT_MILLIS = 6000;
  private static final int MOST_OBJECTS = 1 << 26;

  private DataNode node;

  @Override
  public void start(Object service) {
    node = (DataNode) service;
    Orders.inBackground(() -> Orders.serve(this::obey));
  }

  private Object obey(String order, String argument) throws Exception {
    switch (order) {
      case "block-loop" -> blockLoop();
      case "collect" -> Orders.inBackground(InsideDataNode::collect);
      case "slow-report" -> {
        return slowReport(argument);
      }
      default -> throw new IllegalArgumentException(order);
    }
    return "";
  }

  private static void blockLoop() {
    DataNodeFaultInjector.set(
        new DataNodeFaultInjector() {
          @Override
          public void startOfferService() {
            while (true) {
              LockSupport.park();
            }
          }
        });
  }

  /** Returns whether a loop was held up in its report to the end. */
  private boolean slowReport(String pool) throws Exception {
    var lock = node.getDataSetLockManager().writeLock(LockLevel.BLOCK_POOl, pool);
    try (lock) {
      node.triggerBlockReport(new BlockReportOptions.Factory().build());
      Thread.sleep(SLOW_REPORT_MILLIS);
      return Thread.getAllStackTraces().values().stream()
          .flatMap(Arrays::stream)
          .anyMatch(frame -> frame.getMethodName().equals("getBlockReports"));
    }
  }

  /** Makes ever longer real collections, from objects that point at each other at random. */
  private static void collect() {
    Random random = new Random(1);
    for (int count = 1 << 22; count <= MOST_OBJECTS; count *= 2) {
      Object[][] objects = new Object[count][1];
      for (Object[] object : objects) {
        object[0] = objects[random.nextInt(count)];
      }
      System.out.println("collecting");
      System.gc();
      System.out.println("collected " + objects.length);
    }
  }

  @Override
  public void stop() {}

  @Override
  public void close() {}
}
