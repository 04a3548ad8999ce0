package safetimer.hdfs;

import static org.junit.Assert.assertEquals;

import org.junit.Before;
import org.junit.Test;

public class LoopsTest {
  private static final long STALL = 2000;
  private static final long CHORE = 60_000;

  private long now = -5000;
  private final Loops loops = new Loops(STALL, CHORE, () -> now);

  @Before
  public void watch() {
    loops.watchThisThread();
  }

  private long leftAfter(long millis) {
    now += millis;
    return loops.outlook().left();
  }

  private static Thread onAnotherThread(Runnable work) throws InterruptedException {
    Thread thread = new Thread(work);
    thread.start();
    thread.join();
    return thread;
  }

  @Test
  public void aStuckLoopRunsOutThoughOtherThreadsMakeCalls() throws Exception {
    assertEquals(1, leftAfter(STALL - 1));
    onAnotherThread(loops::awaitNameNode);
    assertEquals(0, leftAfter(1));
  }

  @Test
  public void aWaitForTheNameNodeNeverRunsOutButStillBoundsAPause() {
    loops.awaitNameNode();
    assertEquals(STALL, leftAfter(1000 * CHORE));
    loops.resume();
    assertEquals(0, leftAfter(STALL));
  }

  @Test
  public void aFreezeCostsALoopOneStepAndAStuckOneStillRunsOut() {
    long step = STALL / 5;
    Loops frozen = new Loops(STALL, CHORE, new RunningClock(() -> now, step));
    frozen.watchThisThread();
    now += 1000 * STALL;
    for (long left = STALL - step; left >= 0; left -= step / 2) {
      assertEquals(left, frozen.outlook().left());
      now += step / 2;
    }
  }

  @Test
  public void aLoopThatOversleepsRunsOut() {
    loops.rest(3000);
    assertEquals(STALL, leftAfter(3000));
    assertEquals(0, leftAfter(STALL));
  }

  @Test
  public void aReportHasTheLongAllowanceAlsoBetweenItsCalls() {
    loops.beginChore();
    loops.awaitNameNode();
    loops.resume();
    assertEquals(1, leftAfter(CHORE - 1));
    loops.endChore();
    assertEquals(0, leftAfter(STALL));
  }

  @Test
  public void loadingAnotherPoolExcusesEveryLoopForAWhile() throws Exception {
    onAnotherThread(loops::beginLoading);
    assertEquals(1, leftAfter(CHORE - 1));
    onAnotherThread(loops::endLoading);
    assertEquals(0, leftAfter(STALL));
  }

  @Test
  public void oneStuckLoopOfTwoIsEnoughUnlessItsNameNodeIsTakenAway() throws Exception {
    Thread stuck = onAnotherThread(loops::watchThisThread);
    loops.awaitNameNode();
    assertEquals(0, leftAfter(STALL));
    assertEquals(stuck, loops.outlook().nearest());
    loops.forget(stuck);
    assertEquals(STALL, leftAfter(STALL));
  }
}
