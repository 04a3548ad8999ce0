package safetimer.hdfs;

/**
 * Code to run inside a method of Hadoop, in Javassist's dialect of Java.
 *
 * @param type the class, without the leading {@code org.apache.hadoop.}
 * @param method the name of a method that is not overloaded, or null for all that are public
 */
record Hook(String type, String method, When when, String code) {
  enum When {
    ENTRY,
    /** Only when the method returns. */
    SUCCESS,
    /** When it returns or throws. */
    EXIT
  }

  String className() {
    return "org.apache.hadoop." + type;
  }
}
