package safetimer.hdfs.lab;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/** How the lab drives a JVM: an order on each line of input, and a line of output in answer. */
final class Orders {
  interface Servant {
    Object obey(String order, String argument) throws Exception;
  }

  private Orders() {}

  static void serve(Servant servant) {
    System.out.println("ready " + ProcessHandle.current().pid());
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    input.lines().forEach(line -> System.out.println(answer(servant, line)));
  }

  static void inBackground(Runnable work) {
    Thread thread = new Thread(work);
    thread.setDaemon(true);
    thread.start();
  }

  private static String answer(Servant servant, String line) {
    String[] words = (line + " ").split(" ", 2);
    try {
      return "answer ok " + servant.obey(words[0], words[1].strip());
    } catch (Exception e) {
      e.printStackTrace();
      return "answer failed " + e;
    }
  }
}
