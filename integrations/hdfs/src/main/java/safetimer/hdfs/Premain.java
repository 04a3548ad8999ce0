package safetimer.hdfs;

import java.io.IOException;
import java.io.InputStream;
import java.lang.instrument.Instrumentation;
import java.util.List;
import java.util.Properties;

/** What {@code -javaagent:safetimer-hdfs.jar=PART} runs before the program's main method. */
public final class Premain {
  private static final String SUPPORTED = "3.4.";

  private Premain() {}

  /** Installs every hook of the part, or ends the JVM. */
  public static void premain(String part, Instrumentation instrumentation) {
    try {
      List<Hook> hooks = Hooks.of(part);
      requireSupported(hadoopVersion());
      Weaver.install(hooks, instrumentation);
      if (part.equals("client")) {
        LinkSide.start();
      }
    } catch (IOException | ClassNotFoundException | RuntimeException | LinkageError e) {
      // An exception from here would abort the JVM with a core dump.
      String why = e instanceof Unsupported ? e.getMessage() : e.toString();
      System.err.println("safetimer-hdfs: cannot start: " + why);
      System.exit(1);
    }
  }

  static void requireSupported(String version) {
    if (!version.startsWith(SUPPORTED)) {
      throw new Unsupported("this jar is for Hadoop " + SUPPORTED + "x, and this is " + version);
    }
  }

  /** Reads the file behind Hadoop's VersionInfo, which would start the logging too early. */
  static String hadoopVersion() throws IOException {
    try (InputStream file =
        ClassLoader.getSystemResourceAsStream("common-version-info.properties")) {
      if (file == null) {
        throw new Unsupported("Hadoop is not on the class path");
      }
      Properties properties = new Properties();
      properties.load(file);
      return properties.getProperty("version", "of an unknown version");
    }
  }
}
