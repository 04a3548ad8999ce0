package safetimer.client;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** JSON, without a dependency that could clash with those of the program that embeds this one. */
final class Json {
  private static final int MAX_DEPTH = 128;
  private static final Pattern NUMBER =
      Pattern.compile("-?(?:0|[1-9][0-9]*)(?:\\.[0-9]+)?(?:[eE][-+]?[0-9]+)?");

  private final String text;
  private int at;

  private Json(String text) {
    this.text = text;
  }

  /** Writes an object whose values are strings or integers. */
  static String write(Map<String, ?> object) {
    StringJoiner members = new StringJoiner(",", "{", "}");
    for (Map.Entry<String, ?> member : object.entrySet()) {
      Object value = member.getValue();
      String written = value instanceof String string ? quote(string) : value.toString();
      members.add(new StringBuilder(quote(member.getKey())).append(':').append(written));
    }
    return members.toString();
  }

  private static String quote(String string) {
    StringBuilder quoted = new StringBuilder("\"");
    for (char c : string.toCharArray()) {
      if (c < ' ' || c == '"' || c == '\\') {
        quoted.append("\\u").append(HexFormat.of().toHexDigits(c));
      } else {
        quoted.append(c);
      }
    }
    return quoted.append('"').toString();
  }

  /** An integer that fits becomes a {@link Long}, and any other number a {@link Double}. */
  static Map<String, Object> readObject(String text) throws SafeTimerException {
    Json json = new Json(text);
    json.expect("{");
    Map<String, Object> object = json.object(1);
    json.skipSpace();
    if (json.at < text.length()) {
      throw json.malformed();
    }
    return object;
  }

  private Object value(int depth) throws SafeTimerException {
    if (depth > MAX_DEPTH) {
      throw SafeTimerException.garbled("a reply nests deeper than " + MAX_DEPTH);
    } else if (accept("{")) {
      return object(depth + 1);
    } else if (accept("[")) {
      return array(depth + 1);
    } else if (accept("\"")) {
      return string();
    } else if (accept("true")) {
      return true;
    } else if (accept("false")) {
      return false;
    }
    return accept("null") ? null : number();
  }

  private Map<String, Object> object(int depth) throws SafeTimerException {
    Map<String, Object> object = new HashMap<>();
    if (!accept("}")) {
      do {
        expect("\"");
        String key = string();
        expect(":");
        object.put(key, value(depth));
      } while (accept(","));
      expect("}");
    }
    return object;
  }

  private List<Object> array(int depth) throws SafeTimerException {
    List<Object> array = new ArrayList<>();
    if (!accept("]")) {
      do {
        array.add(value(depth));
      } while (accept(","));
      expect("]");
    }
    return array;
  }

  private String string() throws SafeTimerException {
    StringBuilder string = new StringBuilder();
    for (char c = next(); c != '"'; c = next()) {
      string.append(c == '\\' ? escaped() : c);
    }
    return string.toString();
  }

  private char escaped() throws SafeTimerException {
    char letter = next();
    int simple = "\"\\/bfnrt".indexOf(letter);
    if (simple >= 0) {
      return "\"\\/\b\f\n\r\t".charAt(simple);
    }
    String digits = new String(new char[] {next(), next(), next(), next()});
    if (letter != 'u' || !digits.chars().allMatch(HexFormat::isHexDigit)) {
      throw malformed();
    }
    return (char) HexFormat.fromHexDigits(digits);
  }

  private char next() throws SafeTimerException {
    if (at == text.length() || text.charAt(at) < ' ') {
      throw malformed();
    }
    return text.charAt(at++);
  }

  private Object number() throws SafeTimerException {
    Matcher number = NUMBER.matcher(text).region(at, text.length());
    if (!number.lookingAt()) {
      throw malformed();
    }
    at = number.end();
    try {
      return Long.valueOf(number.group());
    } catch (NumberFormatException notAnInteger) {
      return Double.valueOf(number.group());
    }
  }

  private void skipSpace() {
    while (at < text.length() && " \t\r\n".indexOf(text.charAt(at)) >= 0) {
      at++;
    }
  }

  private boolean accept(String token) {
    skipSpace();
    boolean found = text.startsWith(token, at);
    at += found ? token.length() : 0;
    return found;
  }

  private void expect(String token) throws SafeTimerException {
    if (!accept(token)) {
      throw malformed();
    }
  }

  private SafeTimerException malformed() {
    return SafeTimerException.garbled("a reply is not a JSON object, at character " + at);
  }
}
