package safetimer.hdfs;

import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The incarnation that a DataNode says it is. It travels as the caller context of the DataNode's
 * registration, which a NameNode without the jar ignores.
 */
record Claim(String member, String incarnation) {
  private static final String VERSION = "safetimer/1";
  private static final Pattern FORMAT =
      Pattern.compile(VERSION + " (\\p{Alnum}[\\w.@:-]{0,62}) (\\p{Graph}{1,64})( .*)?");

  static Optional<Claim> parse(String context) {
    Matcher match = FORMAT.matcher(String.valueOf(context));
    return match.matches()
        ? Optional.of(new Claim(match.group(1), match.group(2)))
        : Optional.empty();
  }

  String encode() {
    return VERSION + " " + member + " " + incarnation;
  }

  @Override
  public String toString() {
    return member + " (" + incarnation + ")";
  }
}
