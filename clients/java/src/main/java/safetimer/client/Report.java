package safetimer.client;

/**
 * A verdict, and why it was given.
 *
 * @param verdict the verdict
 * @param member the member's name
 * @param host its host, or null if that is unknown
 * @param incarnation the life that the verdict is about, or null if none is known
 * @param cause a stable word for the reason
 * @param reason the reason, for people
 */
public record Report(
    Verdict verdict, String member, String host, String incarnation, String cause, String reason)
    implements Event {
  /** Whether it is proven that the incarnation's gate will never pass another packet. */
  public boolean isDead() {
    return verdict == Verdict.DEAD;
  }
}
