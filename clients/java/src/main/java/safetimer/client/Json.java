package safetimer.client;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonParseException;
import com.google.gson.Strictness;
import com.google.gson.ToNumberPolicy;
import java.util.Map;

/** Gson, as the control protocol needs it. */
final class Json {
  private static final Gson GSON =
      new GsonBuilder()
          .setStrictness(Strictness.STRICT)
          .setObjectToNumberStrategy(ToNumberPolicy.LONG_OR_DOUBLE)
          .disableHtmlEscaping()
          .create();

  private Json() {}

  static String write(Map<String, ?> object) {
    return GSON.toJson(object);
  }

  /** An integer that fits becomes a {@link Long}, and any other number a {@link Double}. */
  static Map<?, ?> readObject(String text) throws SafeTimerException {
    try {
      // Asked for a Map, Gson would take an array of pairs, too.
      if (GSON.fromJson(text, Object.class) instanceof Map<?, ?> object) {
        return object;
      }
      throw SafeTimerException.garbled("a reply is not a JSON object");
    } catch (JsonParseException e) {
      throw SafeTimerException.garbled("a reply is not JSON, or nests too deeply");
    }
  }
}
