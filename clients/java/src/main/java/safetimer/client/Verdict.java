package safetimer.client;

/** What is known of an incarnation. */
public enum Verdict {
  /** Its heartbeats arrive. */
  ALIVE,
  /** Nothing is proven. It may still be sending. */
  SUSPECT,
  /** Its gate is closed for good. */
  DEAD
}
