package safetimer.hdfs.lab;

import java.io.IOException;
import java.io.InputStream;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;

/** Files of random bytes, and the SHA-256 of what was written to each. */
final class Ledger {
  private final FileSystem files;
  private final Map<Path, byte[]> sums = new ConcurrentHashMap<>();
  private final AtomicInteger count = new AtomicInteger();

  final class Entry {
    final int number = count.incrementAndGet();
    final Path path = new Path("/lab/" + ProcessHandle.current().pid() + "-" + number);
    final FSDataOutputStream out;
    private final MessageDigest sum = digest();
    private final Random random = new Random(number);

    Entry() throws IOException {
      out = files.create(path);
    }

    Entry write(int size) throws IOException {
      byte[] bytes = new byte[size];
      random.nextBytes(bytes);
      sum.update(bytes);
      out.write(bytes);
      out.hflush();
      return this;
    }

    Path close() throws IOException {
      out.close();
      sums.put(path, sum.digest());
      return path;
    }
  }

  Ledger(FileSystem files) {
    this.files = files;
  }

  static MessageDigest digest() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(e);
    }
  }

  void check(Path path, byte[] sum) throws IOException {
    if (!MessageDigest.isEqual(sum, sums.get(path))) {
      throw new IOException(path + " has the wrong checksum");
    }
  }

  /** Reads back every file that was begun, and returns their number. */
  int verify() throws IOException {
    if (sums.size() != count.get()) {
      throw new IOException("only " + sums.size() + " of " + count + " files were closed");
    }
    for (Path path : sums.keySet()) {
      try (InputStream in = files.open(path)) {
        check(path, digest().digest(in.readAllBytes()));
      }
    }
    return sums.size();
  }
}
