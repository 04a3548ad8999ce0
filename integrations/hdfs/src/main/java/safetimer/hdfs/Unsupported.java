package safetimer.hdfs;

/** A set-up in which the jar cannot keep its promises. The message is for the operator. */
final class Unsupported extends RuntimeException {
  private static final long serialVersionUID = 1L;

  Unsupported(String message) {
    super(message);
  }
}
