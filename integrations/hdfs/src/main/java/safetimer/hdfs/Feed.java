package safetimer.hdfs;

import java.io.IOException;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import safetimer.client.Agent;
import safetimer.client.Report;
import safetimer.client.Watch;

/** Follows the verdicts of this host's agent, across its restarts. */
final class Feed {
  private static final long RETRY_MILLIS = 250;

  private final Throttle throttle = new Throttle();
  private final String consequence;
  private final Runnable onConnect;
  private final Consumer<Report> onReport;
  private boolean lost;

  private Feed(String consequence, Runnable onConnect, Consumer<Report> onReport) {
    this.consequence = consequence;
    this.onConnect = onConnect;
    this.onReport = onReport;
  }

  /** The consequence of having no agent is a sentence for the log. */
  static void start(String consequence, Runnable onConnect, Consumer<Report> onReport) {
    Feed feed = new Feed(consequence, onConnect, onReport);
    Daemons.repeat(Daemons.thread("verdicts"), RETRY_MILLIS, feed::follow);
  }

  private void follow() {
    try (Watch watch = Agent.local().watch()) {
      if (lost) {
        log().info("SafeTimer: the agent is back");
      }
      lost = false;
      onConnect.run();
      while (true) {
        if (watch.next() instanceof Report report) {
          onReport.accept(report);
        }
      }
    } catch (IOException e) {
      if (throttle.allows("lost") || !lost) {
        log().error("SafeTimer: no verdicts: {}. {}", e.getMessage(), consequence);
      }
      lost = true;
    }
  }

  /** A client's feed starts before its main method, which may want to set the logging up. */
  private static Logger log() {
    return LoggerFactory.getLogger(Feed.class);
  }
}
