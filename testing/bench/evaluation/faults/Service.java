import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.RandomAccessFile;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.DatagramChannel;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;

/**
 * The lab's witness as a Java service, with a heartbeat thread of its own.
 *
 * <p>Arguments: SINK PORT BOOT_TIME INTERVAL PAUSE [LOG], with times in nanoseconds. It obeys the
 * lines "collect", "skip" and "resume".
 */
public class Service {
    private static final int CHUNK = 100_000;
    private static final List<Object[]> live = new ArrayList<>();
    private static volatile boolean skipping;

    public static void main(String[] arguments) throws IOException {
        var sink = new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1]));
        var boot = Instant.EPOCH.plusNanos(Long.parseLong(arguments[2]));
        long interval = Long.parseLong(arguments[3]);
        fillHeap(Long.parseLong(arguments[4]));
        var log = arguments.length > 5 ? new RandomAccessFile(arguments[5], "rw") : null;
        var channel = DatagramChannel.open();
        channel.configureBlocking(false);

        System.out.println("ready " + System.getenv().getOrDefault("NOTIFY_SOCKET", ""));
        repeat(interval, () -> beat(log));
        repeat(1_000_000, () -> channel.send(record(boot), sink));
        var orders = new BufferedReader(new InputStreamReader(System.in));
        for (String order; (order = orders.readLine()) != null; ) {
            skipping = order.equals("skip");
            if (order.equals("collect")) {
                System.gc();
            }
            System.out.println("did " + order);
        }
    }

    /** Goes by CPU time, so that a busy machine cannot pass a short collection off as a long one. */
    private static void fillHeap(long pause) {
        long wanted = pause * 5 / 4;
        for (long took = 0, chunks = 20; took < wanted; ) {
            while (live.size() < chunks) {
                var chunk = new Object[CHUNK];
                java.util.Arrays.setAll(chunk, place -> new Object[1]);
                live.add(chunk);
            }
            // The first collection also moves the new objects, which a later one need not.
            System.gc();
            long before = cpuTime();
            System.gc();
            took = Math.max(cpuTime() - before, wanted / 8);
            chunks = chunks * wanted / took * 6 / 5;
        }
    }

    private static long cpuTime() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static void beat(RandomAccessFile log) throws IOException {
        if (log != null) {
            log.write('.');
        }
        if (!skipping) {
            System.out.println("beat");
        }
    }

    /** As in the lab's witness.rs. A trial needs neither the tenure nor the sequence. */
    private static ByteBuffer record(Instant boot) {
        long generated = boot.until(Instant.now(), ChronoUnit.NANOS);
        var record = ByteBuffer.allocate(32).put("STWITNS1".getBytes());
        return record.putLong(1).putLong(0).putLong(generated).flip();
    }

    private interface Step {
        void run() throws IOException;
    }

    private static void repeat(long period, Step step) {
        var thread = new Thread(() -> {
            while (true) {
                try {
                    step.run();
                } catch (IOException ignored) {
                    // Like a service that knows nothing of gates, it keeps trying.
                }
                LockSupport.parkNanos(period);
            }
        });
        thread.setDaemon(true);
        thread.start();
    }
}
