package safetimer.hdfs;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.ByteArrayInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.jar.Attributes;
import java.util.jar.JarOutputStream;
import java.util.jar.Manifest;
import javassist.ClassPool;
import javassist.CtClass;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

public class WeaverTest {
  @Rule public final TemporaryFolder folder = new TemporaryFolder();

  private static byte[] stock(String name) throws IOException {
    try (InputStream in =
        ClassLoader.getSystemResourceAsStream(name.replace('.', '/') + ".class")) {
      return in.readAllBytes();
    }
  }

  @Test
  public void everyHookFitsThisHadoop() throws Exception {
    Premain.requireSupported(Premain.hadoopVersion());
    for (String part : List.of("namenode", "datanode", "client")) {
      List<Hook> hooks = Hooks.of(part);
      Weaver weaver = new Weaver(hooks);
      for (String name : hooks.stream().map(Hook::className).distinct().toList()) {
        String woven = new String(weaver.weave(stock(name)), StandardCharsets.ISO_8859_1);
        assertTrue(name, woven.contains("safetimer/hdfs/"));
      }
    }
  }

  @Test
  public void otherVersionsAndPartsAreRefused() {
    for (String version : List.of("3.3.6", "3.5.0", "3.40.0")) {
      assertThrows(Unsupported.class, () -> Premain.requireSupported(version));
    }
    assertThrows(Unsupported.class, () -> Hooks.of(null));
    assertThrows(Unsupported.class, () -> Hooks.of("journalnode"));
  }

  @Test
  public void aMissingMethodStopsTheJvmBeforeMain() throws Exception {
    byte[] stock = stock("org.apache.hadoop.net.SocketIOWithTimeout");
    CtClass altered = new ClassPool(true).makeClass(new ByteArrayInputStream(stock));
    altered.getDeclaredMethod("connect").setName("dial");
    altered.writeFile(folder.getRoot().getPath());

    Manifest manifest = new Manifest();
    manifest.getMainAttributes().put(Attributes.Name.MANIFEST_VERSION, "1.0");
    manifest.getMainAttributes().putValue("Premain-Class", Premain.class.getName());
    var jar = folder.newFile("agent.jar");
    new JarOutputStream(new FileOutputStream(jar), manifest).close();

    Process jvm =
        new ProcessBuilder(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-javaagent:" + jar + "=client",
                "-cp",
                folder.getRoot() + ":" + System.getProperty("java.class.path"),
                "NeverReached")
            .redirectErrorStream(true)
            .start();
    String output = new String(jvm.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    assertEquals(output, 1, jvm.waitFor());
    assertTrue(output, output.contains("cannot hook org.apache.hadoop.net.SocketIOWithTimeout"));
    assertTrue(output, output.contains("0 methods named connect"));
  }
}
