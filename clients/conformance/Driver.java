import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collections;
import java.util.Locale;
import java.util.OptionalLong;
import java.util.StringJoiner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import safetimer.client.Agent;
import safetimer.client.Event;
import safetimer.client.Holder;
import safetimer.client.Member;
import safetimer.client.Report;
import safetimer.client.Role;
import safetimer.client.SafeTimerException;
import safetimer.client.Watch;

/** The Java library's driver; see README.md. */
final class Driver {
  private Agent agent = Agent.local();
  private Member member;
  private Watch watch;
  private Role role;

  public static void main(String[] arguments) throws Exception {
    Driver driver = new Driver();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      try {
        System.out.println("ok " + driver.obey(line.split(" ")));
      } catch (SafeTimerException e) {
        System.out.println("error " + words(e.kind()).replace('_', '-') + " " + e.getMessage());
      }
    }
  }

  private String obey(String[] words) throws Exception {
    switch (words[0]) {
      case "agent" -> agent = Agent.at(Path.of(words[1])).withPatience(millis(words[2]));
      case "attach" -> {
        member = agent.attach();
        return words(
            member.name(), member.host(), member.incarnation(), member.timeout().toMillis());
      }
      case "heartbeat" -> {
        return words(member.heartbeat());
      }
      case "extend" -> member.extend(millis(words[1]));
      case "check" -> {
        return show(words.length > 2 ? agent.check(words[1], words[2]) : agent.check(words[1]));
      }
      case "watch" -> watch = agent.watch();
      case "next" -> {
        return show(watch.next());
      }
      case "acquire" -> {
        role =
            words.length > 2
                ? member.acquire(words[1], Integer.parseInt(words[2]), millis(words[3]))
                : member.acquire(words[1]);
        return words(role.epoch());
      }
      case "yield" -> {
        return role.onYield().get();
      }
      case "end" -> {
        return role.onEnd().get();
      }
      case "release" -> role.close();
      case "crowd" -> {
        return words(crowd());
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "";
  }

  private int crowd() throws Exception {
    Callable<Boolean> caller =
        () -> {
          member.extend(Duration.ofMinutes(1));
          return member.heartbeat() && !agent.check(member.name()).isDead();
        };
    ExecutorService threads = Executors.newFixedThreadPool(8);
    try {
      int well = 0;
      for (Future<Boolean> outcome : threads.invokeAll(Collections.nCopies(8, caller))) {
        well += outcome.get() ? 1 : 0;
      }
      return well;
    } finally {
      threads.shutdown();
    }
  }

  private static Duration millis(String word) {
    return Duration.ofMillis(Long.parseLong(word));
  }

  private static String show(Event event) {
    if (event instanceof Holder it) {
      return words("role", it.role(), it.host(), it.incarnation(), it.epoch());
    }
    Report it = (Report) event;
    return words(it.verdict(), it.member(), it.host(), it.incarnation(), it.cause(), it.reason());
  }

  private static String words(Object... values) {
    StringJoiner line = new StringJoiner(" ");
    for (Object value : values) {
      if (value instanceof OptionalLong number) {
        line.add(number.isPresent() ? Long.toString(number.getAsLong()) : "-");
      } else if (value instanceof Enum<?> word) {
        line.add(word.name().toLowerCase(Locale.ROOT));
      } else {
        line.add(value == null ? "-" : value.toString());
      }
    }
    return line.toString();
  }
}
