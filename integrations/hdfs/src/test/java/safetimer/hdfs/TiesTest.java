package safetimer.hdfs;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotEquals;
import static safetimer.client.Verdict.ALIVE;
import static safetimer.client.Verdict.DEAD;
import static safetimer.client.Verdict.SUSPECT;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Random;
import org.junit.Test;
import safetimer.client.Report;
import safetimer.client.Verdict;
import safetimer.hdfs.Ties.Standing;

public class TiesTest {
  private static final Claim OLD = new Claim("datanode@192.0.2.1:9866", "01");
  private static final Claim NEW = new Claim(OLD.member(), "02");

  private Ties ties = new Ties();

  private List<String> tell(Claim claim, Verdict verdict) {
    return ties.learn(claim, new Report(verdict, claim.member(), "a", claim.incarnation(), "", ""));
  }

  @Test
  public void onlyProofCondemns() {
    assertEquals(Standing.STOCK, ties.standing("u"));
    ties.register("u", OLD);
    assertEquals(List.of(), tell(OLD, SUSPECT));
    assertEquals(Standing.NOT_PROVEN_DEAD, ties.standing("u"));
    assertEquals(List.of("u"), tell(OLD, DEAD));
    assertEquals(Standing.DEAD, ties.standing("u"));
  }

  @Test
  public void theDeadDoNotComeBack() {
    ties.register("u", OLD);
    tell(OLD, DEAD);
    tell(OLD, ALIVE);
    ties.register("u", OLD);
    assertEquals(Standing.DEAD, ties.standing("u"));
  }

  @Test
  public void noOrderOfEventsCondemnsTheSuccessorOrLosesItsDeath() {
    Random random = new Random(1);
    for (int round = 0; round < 2000; round++) {
      ties = new Ties();
      Runnable rebirth = () -> ties.register("u", NEW);
      Runnable oldRegistration = () -> ties.register("u", OLD);
      List<Runnable> events = new ArrayList<>(List.of(rebirth, oldRegistration, oldRegistration));
      events.addAll(List.of(() -> tell(OLD, DEAD), () -> tell(OLD, DEAD), () -> tell(OLD, ALIVE)));
      events.addAll(List.of(() -> tell(NEW, ALIVE), () -> tell(NEW, SUSPECT), ties::doubtAll));
      Collections.shuffle(events, random);
      for (int step = 0; step < events.size(); step++) {
        events.get(step).run();
        if (step >= events.indexOf(rebirth)) {
          assertEquals(Standing.NOT_PROVEN_DEAD, ties.standing("u"));
        }
      }
      tell(NEW, DEAD);
      ties.questions("u", true).forEach(claim -> tell(claim, DEAD));
      assertEquals(Standing.DEAD, ties.standing("u"));
    }
  }

  @Test
  public void aNewRegistrationAndABrokenFeedEachRaiseAQuestion() {
    tell(OLD, DEAD);
    ties.register("u", OLD);
    assertEquals(List.of(OLD), ties.questions("u", false));
    tell(OLD, ALIVE);
    assertEquals(List.of(), ties.questions("u", false));
    assertEquals(List.of(OLD), ties.questions("u", true));
    ties.doubtAll();
    assertEquals(List.of(OLD), ties.questions("u", false));
  }

  @Test
  public void aClaimThatTheAgentCannotJudgeKeepsStockTimeouts() {
    Report unknown = new Report(SUSPECT, OLD.member(), null, null, "unknown-member", "");
    ties.register("u", OLD);
    ties.learn(OLD, unknown);
    assertEquals(Standing.STOCK, ties.standing("u"));
    assertEquals(List.of(OLD), ties.questions("u", false));
    ties.register("u", NEW);
    tell(NEW, DEAD);
    assertEquals(Standing.DEAD, ties.standing("u"));
  }

  @Test
  public void aVerdictMissesADataNodeThatHasLeftSafeTimer() {
    ties.register("u", OLD);
    ties.forget("u");
    tell(OLD, DEAD);
    assertNotEquals(Standing.DEAD, ties.standing("u"));
  }

  @Test
  public void claimsKeepTheirFormat() {
    assertEquals("safetimer/1 datanode@192.0.2.1:9866 01", OLD.encode());
    assertEquals(Optional.of(OLD), Claim.parse(OLD.encode()));
    assertEquals(Optional.of(OLD), Claim.parse(OLD.encode() + " a later field"));
    String[] others = {
      null,
      "",
      "CLI",
      "safetimer/2 a 01",
      "safetimer/1 a",
      "safetimer/1 a\nb 01",
      "safetimer/1 -a 01",
      "safetimer/1 " + "a".repeat(64) + " 01"
    };
    for (String other : others) {
      assertEquals(Optional.empty(), Claim.parse(other));
    }
  }
}
