package safetimer.hdfs.lab;

import java.io.IOException;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DFSOutputStream;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.hdfs.protocol.DatanodeInfo;

/** An ordinary HDFS client, whose reads and writes all depend on one chosen DataNode. */
public final class Client {
  private static final int REPLICAS = 3;
  private static final int MOST_TRIES = 200;
  private static final int SMALL = 4096;
  private static final int CHUNK = 1 << 16;
  private static final int CHUNKS = 32;

  private final FileSystem files = FileSystem.get(new HdfsConfiguration());
  private final Ledger ledger = new Ledger(files);
  private final List<Worker> writers = new ArrayList<>();
  private Worker reader;
  private Worker creator;

  private Client() throws IOException {}

  /** Obeys orders from standard input. */
  public static void main(String[] arguments) throws IOException {
    Orders.serve(new Client()::obey);
  }

  private Object obey(String order, String address) throws Exception {
    return switch (order) {
      case "start" -> start(address);
      case "stop" -> stop();
      case "write" -> ledger.new Entry().write(CHUNK).close();
      case "verify" -> ledger.verify();
      case "tamper" -> tamper();
      default -> throw new IllegalArgumentException(order);
    };
  }

  private String start(String address) throws IOException {
    Path path = ledger.new Entry().write(CHUNK * CHUNKS).close();
    List<Ledger.Entry> entries = new ArrayList<>();
    for (int place = 0; place < REPLICAS; place++) {
      entries.add(writeThrough(address, place));
    }
    reader = reread(path, readFrom(address, path));
    writers.clear();
    entries.forEach(it -> writers.add(new Worker(() -> it.write(SMALL), 50, 3, it::close)));
    creator = new Worker(() -> ledger.new Entry().write(SMALL).close(), 100, 3, () -> {});
    return "";
  }

  /** Returns the longest read, write and creation, in milliseconds. */
  private String stop() throws Exception {
    reader.stop();
    creator.stop();
    writers.forEach(Worker::stop);
    long write = 0;
    for (Worker writer : writers) {
      write = Math.max(write, writer.longestMillis());
    }
    return reader.longestMillis() + " " + write + " " + creator.longestMillis();
  }

  private Ledger.Entry writeThrough(String address, int place) throws IOException {
    for (int tries = 0; tries < MOST_TRIES; tries++) {
      Ledger.Entry entry = ledger.new Entry().write(SMALL);
      DatanodeInfo[] pipeline = ((DFSOutputStream) entry.out.getWrappedStream()).getPipeline();
      if (pipeline.length == REPLICAS && pipeline[place].getIpAddr().equals(address)) {
        return entry;
      }
      entry.close();
    }
    throw new IOException(address + " is never at place " + place + " of a full pipeline");
  }

  private HdfsDataInputStream readFrom(String address, Path path) throws IOException {
    for (int tries = 0; tries < MOST_TRIES; tries++) {
      HdfsDataInputStream in = (HdfsDataInputStream) files.open(path);
      if (in.read() >= 0 && in.getCurrentDatanode().getIpAddr().equals(address)) {
        in.seek(0);
        return in;
      }
      in.close();
    }
    throw new IOException(address + " never serves " + path);
  }

  /** An open stream keeps to its DataNode from one pass to the next. */
  private Worker reread(Path path, HdfsDataInputStream in) {
    MessageDigest sum = Ledger.digest();
    byte[] chunk = new byte[CHUNK];
    Worker.Operation read =
        () -> {
          in.readFully(chunk);
          sum.update(chunk);
          if (in.getPos() == CHUNK * CHUNKS) {
            ledger.check(path, sum.digest());
            in.seek(0);
          }
        };
    return new Worker(read, 10, 2 * CHUNKS, in);
  }

  /** Changes a file behind the ledger's back. */
  private String tamper() throws IOException {
    Path path = ledger.new Entry().write(SMALL).close();
    try (var out = files.create(path)) {
      out.write(new byte[SMALL]);
    }
    return "";
  }
}
