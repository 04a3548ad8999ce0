package safetimer.hdfs;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.CtMethod;
import javassist.LoaderClassPath;
import javassist.Modifier;

/** Writes hooks into Hadoop's classes as they are loaded. */
final class Weaver implements ClassFileTransformer {
  private final Map<String, List<Hook>> hooks;
  private final Set<String> woven = ConcurrentHashMap.newKeySet();
  private final ClassPool pool = new ClassPool();
  private volatile Throwable failure;

  Weaver(List<Hook> hooks) {
    this.hooks = hooks.stream().collect(Collectors.groupingBy(Hook::className));
    pool.appendClassPath(new LoaderClassPath(ClassLoader.getSystemClassLoader()));
    pool.importPackage(Weaver.class.getPackageName());
  }

  /** Loads the classes now, because the JVM would swallow a failure to hook one later. */
  static void install(List<Hook> hooks, Instrumentation instrumentation)
      throws ClassNotFoundException {
    Weaver weaver = new Weaver(hooks);
    instrumentation.addTransformer(weaver);
    for (String name : weaver.hooks.keySet()) {
      Class.forName(name, false, ClassLoader.getSystemClassLoader());
      if (!weaver.woven.contains(name)) {
        Throwable failure = weaver.failure;
        String why = failure == null ? "an earlier -javaagent has loaded it" : failure.toString();
        throw new Unsupported("cannot hook " + name + ": " + why);
      }
    }
    instrumentation.removeTransformer(weaver);
  }

  @Override
  public byte[] transform(
      ClassLoader loader, String path, Class<?> old, ProtectionDomain domain, byte[] bytes) {
    String name = String.valueOf(path).replace('/', '.');
    if (!hooks.containsKey(name)) {
      return null;
    }
    try {
      byte[] result = weave(bytes);
      woven.add(name);
      return result;
    } catch (IOException | CannotCompileException | RuntimeException | LinkageError e) {
      failure = e;
      return null;
    }
  }

  byte[] weave(byte[] bytes) throws IOException, CannotCompileException {
    CtClass type = pool.makeClass(new ByteArrayInputStream(bytes));
    for (Hook hook : hooks.get(type.getName())) {
      String code = "{" + hook.code() + "}";
      for (CtMethod method : methods(type, hook.method())) {
        switch (hook.when()) {
          case ENTRY -> method.insertBefore(code);
          case SUCCESS -> method.insertAfter(code, false);
          case EXIT -> method.insertAfter(code, true);
        }
      }
    }
    return type.toBytecode();
  }

  private static List<CtMethod> methods(CtClass type, String name) {
    List<CtMethod> found =
        Arrays.stream(type.getDeclaredMethods())
            .filter(
                it ->
                    name == null ? Modifier.isPublic(it.getModifiers()) : it.getName().equals(name))
            .toList();
    if (name != null && found.size() != 1) {
      throw new Unsupported("it has " + found.size() + " methods named " + name + ", and not one");
    }
    return found;
  }
}
