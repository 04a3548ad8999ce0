import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.Vector;
import redis.clients.jedis.Jedis;
import site.ycsb.ByteIterator;
import site.ycsb.DB;
import site.ycsb.Status;
import site.ycsb.StringByteIterator;

/** A YCSB binding that makes the Redis server spin for `redis.spins` turns in each request. */
public final class CostlyRedis extends DB {
    private static final String SCRIPT =
        "for _ = 1, tonumber(ARGV[1]) do end return redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))";

    private Jedis redis;
    private String script;

    @Override
    public void init() {
        int port = Integer.parseInt(getProperties().getProperty("redis.port"));
        redis = new Jedis("127.0.0.1", port);
        script = redis.scriptLoad(SCRIPT);
    }

    @Override
    public void cleanup() {
        redis.close();
    }

    private Object call(String command, String key, Map<String, ByteIterator> values) {
        List<String> arguments = new ArrayList<>();
        arguments.add(getProperties().getProperty("redis.spins"));
        arguments.add(command);
        values.forEach((field, value) -> arguments.addAll(List.of(field, value.toString())));
        return redis.evalsha(script, List.of(key), arguments);
    }

    @Override
    public Status read(String table, String key, Set<String> fields,
                       Map<String, ByteIterator> result) {
        List<?> reply = (List<?>)call("HGETALL", key, Map.of());
        for (int i = 0; i < reply.size(); i += 2) {
            result.put((String)reply.get(i), new StringByteIterator((String)reply.get(i + 1)));
        }
        return reply.isEmpty() ? Status.NOT_FOUND : Status.OK;
    }

    @Override
    public Status update(String table, String key, Map<String, ByteIterator> values) {
        call("HSET", key, values);
        return Status.OK;
    }

    @Override
    public Status insert(String table, String key, Map<String, ByteIterator> values) {
        return update(table, key, values);
    }

    @Override
    public Status delete(String table, String key) {
        return Status.NOT_IMPLEMENTED;
    }

    @Override
    public Status scan(String table, String key, int count, Set<String> fields,
                       Vector<HashMap<String, ByteIterator>> result) {
        return Status.NOT_IMPLEMENTED;
    }
}
