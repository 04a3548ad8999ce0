import java.time.Duration;
import java.util.concurrent.Future;
import safetimer.client.Agent;
import safetimer.client.Member;
import safetimer.client.Report;
import safetimer.client.Role;

/** Run it on each host with {@code safetimer run --restart -- java Scheduler}. */
final class Scheduler {
  public static void main(String[] arguments) throws Exception {
    Agent agent = Agent.local();
    Member me = agent.attach();
    try (Role role = me.acquire("scheduler")) {
      System.out.println(me.name() + " leads in epoch " + role.epoch().orElse(0));
      Future<String> switchover = role.onYield();
      while (!switchover.isDone() && me.heartbeat()) {
        // If this loop hangs, the kernel mutes the process, and a standby takes over.
        me.extend(Duration.ofSeconds(5));
        Report worker = agent.check("worker");
        System.out.println(worker.isDead() ? "reassigning its jobs" : "leaving the worker alone");
        Thread.sleep(200);
      }
    }
  }
}
