package safetimer.client;

import java.util.Map;
import java.util.OptionalLong;

/** An object from the agent, and a reading of {@link System#nanoTime} from after it arrived. */
record Reply(Map<?, ?> keys, long receivedNanos) {
  String text(String key) throws SafeTimerException {
    return get(key, String.class);
  }

  String textOrNull(String key) throws SafeTimerException {
    return keys.get(key) == null ? null : text(key);
  }

  long integer(String key) throws SafeTimerException {
    return get(key, Long.class);
  }

  OptionalLong optionalInteger(String key) throws SafeTimerException {
    return keys.get(key) == null ? OptionalLong.empty() : OptionalLong.of(integer(key));
  }

  Reply objectOrNull(String key) throws SafeTimerException {
    return keys.get(key) == null ? null : new Reply(get(key, Map.class), receivedNanos);
  }

  Report report(String verdictKey) throws SafeTimerException {
    Verdict verdict =
        switch (text(verdictKey)) {
          case "alive" -> Verdict.ALIVE;
          case "dead" -> Verdict.DEAD;
          default -> Verdict.SUSPECT;
        };
    return new Report(
        verdict,
        text("member"),
        textOrNull("host"),
        text("incarnation"),
        text("cause"),
        text("reason"));
  }

  private <T> T get(String key, Class<T> type) throws SafeTimerException {
    Object value = keys.get(key);
    if (!type.isInstance(value)) {
      throw SafeTimerException.garbled("`" + key + "` is missing, or of the wrong type");
    }
    return type.cast(value);
  }
}
