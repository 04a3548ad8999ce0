package safetimer.hdfs;

import org.apache.hadoop.hdfs.protocol.DatanodeID;
import org.apache.hadoop.hdfs.protocol.DatanodeInfo;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeManager;
import org.apache.hadoop.hdfs.server.namenode.Namesystem;
import org.apache.hadoop.ipc.CallerContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the hooks in a NameNode call. It is public for them alone. */
public final class NameNodeSide {
  private static final Logger LOG = LoggerFactory.getLogger(NameNodeSide.class);
  private static final Ties TIES = new Ties();
  private static volatile Judge judge;

  private NameNodeSide() {}

  /** Runs before the NameNode takes its first call. */
  public static void start(DatanodeManager manager, Namesystem namesystem) {
    judge = new Judge(TIES, manager, namesystem);
    judge.start();
  }

  /** Runs under the write lock that the registration holds, and that a removal needs. */
  public static void registered(DatanodeID node) {
    CallerContext context = CallerContext.getCurrent();
    Claim claim = Claim.parse(context == null ? null : context.getContext()).orElse(null);
    if (claim == null) {
      TIES.forget(node.getDatanodeUuid());
      LOG.warn(
          "SafeTimer: {} is not under SafeTimer, and keeps HDFS's timeouts", node.getXferAddr());
    } else {
      TIES.register(node.getDatanodeUuid(), claim);
      LOG.info("SafeTimer: {} has registered as {}", node.getXferAddr(), claim);
      judge.reviewSoon(node.getDatanodeUuid());
    }
  }

  /** Whether the DataNode is stale and dead, or null to leave that to HDFS. */
  public static Boolean isGone(DatanodeInfo node) {
    // This is how the NameNode marks a DataNode that the operator has excluded.
    if (node.getLastUpdateMonotonic() == 0) {
      return null;
    }
    return switch (TIES.standing(node.getDatanodeUuid())) {
      case STOCK -> null;
      case NOT_PROVEN_DEAD -> Boolean.FALSE;
      case DEAD -> Boolean.TRUE;
    };
  }
}
