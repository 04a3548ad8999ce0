package safetimer.hdfs;

import java.io.IOException;
import java.lang.reflect.Method;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.hdfs.protocol.DatanodeID;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeDescriptor;
import org.apache.hadoop.hdfs.server.blockmanagement.DatanodeManager;
import org.apache.hadoop.hdfs.server.namenode.Namesystem;
import org.apache.hadoop.util.Time;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import safetimer.client.Agent;
import safetimer.client.Report;
import safetimer.hdfs.Ties.Standing;

/**
 * Brings verdicts to the NameNode. The feed is the quick way; a review each second asks about
 * whatever the feed may have missed.
 */
final class Judge {
  private static final Logger LOG = LoggerFactory.getLogger(Judge.class);
  private static final String NO_PROOF =
      "No DataNode under SafeTimer is called stale or dead until there is proof.";
  private static final long REVIEW_MILLIS = 1000;

  /** After this many missed HDFS heartbeats, a DataNode is asked about and logged. */
  private static final int MISSED_HEARTBEATS = 3;

  private final Ties ties;
  private final DatanodeManager manager;
  private final Namesystem namesystem;
  private final Method removeDead = removeDeadMethod();
  private final Throttle throttle = new Throttle();
  // Two threads, so that a slow agent and a busy NameNode do not wait for each other.
  private final ScheduledExecutorService reviews = Daemons.thread("reviews");
  private final ScheduledExecutorService removals = Daemons.thread("removals");

  Judge(Ties ties, DatanodeManager manager, Namesystem namesystem) {
    this.ties = ties;
    this.manager = manager;
    this.namesystem = namesystem;
  }

  /** The public way to remove a DataNode would also drop the replicas of one in maintenance. */
  static Method removeDeadMethod() {
    try {
      Method method =
          DatanodeManager.class.getDeclaredMethod(
              "removeDeadDatanode", DatanodeID.class, boolean.class);
      method.setAccessible(true);
      return method;
    } catch (NoSuchMethodException e) {
      throw new Unsupported("SafeTimer cannot start: this Hadoop lacks " + e.getMessage());
    }
  }

  void start() {
    Feed.start(NO_PROOF, ties::doubtAll, it -> learn(new Claim(it.member(), it.incarnation()), it));
    Daemons.repeat(reviews, REVIEW_MILLIS, () -> ties.uuids().stream().allMatch(this::review));
  }

  /** The feed may have told of this incarnation's death before it registered. */
  void reviewSoon(String uuid) {
    reviews.execute(Daemons.logged(() -> review(uuid)));
  }

  /** Returns whether the agent answered. */
  private boolean review(String uuid) {
    DatanodeDescriptor node = manager.getDatanode(uuid);
    if (node == null || (node.isAlive() && ties.standing(uuid) == Standing.DEAD)) {
      removeSoon(uuid);
      return true;
    }
    long silence = Time.monotonicNow() - node.getLastUpdateMonotonic();
    long interval = TimeUnit.SECONDS.toMillis(Math.max(1, manager.getHeartbeatInterval()));
    boolean silent = silence > MISSED_HEARTBEATS * interval;
    try {
      for (Claim claim : ties.questions(uuid, silent)) {
        Report report = Agent.local().check(claim.member(), claim.incarnation());
        learn(claim, report);
        boolean kept = !report.isDead() && ties.standing(uuid) == Standing.NOT_PROVEN_DEAD;
        if (kept && (silent || report.cause().equals("no-majority")) && throttle.allows(uuid)) {
          LOG.error(
              "SafeTimer: {} was last heard {} ms ago, and is kept because {} is not proven dead: {}",
              node,
              silence,
              claim,
              report.reason());
        }
      }
      return true;
    } catch (IOException e) {
      if (throttle.allows("agent")) {
        LOG.error("SafeTimer: cannot ask about {}: {}. {}", node, e.getMessage(), NO_PROOF);
      }
      return false;
    }
  }

  private void learn(Claim claim, Report report) {
    for (String uuid : ties.learn(claim, report)) {
      switch (ties.standing(uuid)) {
        case DEAD -> {
          removeSoon(uuid);
          LOG.warn("SafeTimer: {} is proven dead: {}", claim, report.reason());
        }
        case STOCK ->
            LOG.error(
                "SafeTimer: this host's agent cannot judge {}, which keeps HDFS's timeouts; put"
                    + " both hosts in one cluster, and under `sent` make this one a watcher",
                claim);
        case NOT_PROVEN_DEAD -> LOG.info("SafeTimer: this host's agent now judges {}", claim);
      }
    }
  }

  private void removeSoon(String uuid) {
    removals.execute(Daemons.logged(() -> remove(uuid)));
  }

  private void remove(String uuid) {
    namesystem.writeLock();
    try {
      // Another incarnation may have registered while this thread waited for the lock.
      DatanodeDescriptor node = manager.getDatanode(uuid);
      if (node == null) {
        ties.forget(uuid);
      } else if (ties.standing(uuid) == Standing.DEAD
          && node.isAlive()
          && !namesystem.isInStartupSafeMode()) {
        removeDead.invoke(manager, node, !node.isMaintenance());
      }
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("cannot remove DataNode " + uuid, e);
    } finally {
      namesystem.writeUnlock("safetimerRemoveDeadDatanode");
    }
  }
}
