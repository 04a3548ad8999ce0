package safetimer.client;

import java.io.IOException;

/** A call that failed. No failure says that another member is dead. */
public final class SafeTimerException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Why a call failed. */
  public enum Kind {
    /** No agent listens, or it closed the connection. */
    UNAVAILABLE,
    /** No answer came in time. */
    TIMEOUT,
    /** This process was not started by {@code safetimer run}. */
    NOT_GATED,
    /** The agent refused the request, and the message says why. */
    REFUSED,
    /** This process's own incarnation has ended, and its gate is shut. */
    ENDED,
    /** The agent's reply cannot be understood. */
    PROTOCOL
  }

  private final Kind kind;

  SafeTimerException(Kind kind, String message) {
    this(kind, message, null);
  }

  SafeTimerException(Kind kind, String message, Throwable cause) {
    super(message, cause);
    this.kind = kind;
  }

  static SafeTimerException garbled(String why) {
    return new SafeTimerException(Kind.PROTOCOL, "cannot understand the agent: " + why);
  }

  /** Why the call failed. */
  public Kind kind() {
    return kind;
  }
}
