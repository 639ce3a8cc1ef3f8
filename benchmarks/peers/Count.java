import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson2.JSON;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.CompressionType;
import org.rocksdb.Options;

/** Kafka Streams, exactly once, with the join of joining.py: java Count count ADDRESS PREFIX */
public class Count extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    static final long WINDOW_MS = 3_600_000, NEVER = 1L << 62;

    public static class Event {
        public String request_id, customer_id, action_id, outcome;
        public long time;
    }

    /** Streams already gives its stores a 10-bit bloom filter. */
    public static class Rocks implements RocksDBConfigSetter {
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            options.setWriteBufferSize(64 << 20);
            options.setMemtablePrefixBloomSizeRatio(0.02);
            options.setMemtableWholeKeyFiltering(true);
            options.setAllowConcurrentMemtableWrite(false);
            options.setCompressionType(CompressionType.NO_COMPRESSION);
        }

        public void close(String store, Options options) {}
    }

    KeyValueStore<byte[], byte[]> ids, counts;

    public static void main(String[] arguments) {
        var bytes = Serdes.ByteArray();
        String prefix = arguments[2];
        // The record cache pays for the few hot counts, and only costs for ids, which are mostly new.
        var ids = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("ids"), bytes, bytes);
        var counts = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("counts"), bytes, bytes);
        var topology = new Topology()
            .addSource("events", bytes.deserializer(), bytes.deserializer(), prefix + ".events")
            .addProcessor("count", Count::new, "events")
            .addStateStore(ids.withCachingDisabled(), "count")
            .addStateStore(counts.withCachingEnabled(), "count")
            .addSink("counts", prefix + ".counts", bytes.serializer(), bytes.serializer(), "count");

        var settings = new Properties();
        settings.put("application.id", prefix);
        settings.put("bootstrap.servers", arguments[1]);
        settings.put("state.dir", "state");
        settings.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);
        settings.put("commit.interval.ms", 1_000);
        settings.put("rocksdb.config.setter", Rocks.class);
        settings.put("buffered.records.per.partition", 20_000);
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("consumer.max.partition.fetch.bytes", 4 << 20);
        settings.put("producer.batch.size", 512 << 10);
        settings.put("producer.linger.ms", 100);
        settings.put("enable.metrics.push", false);
        new KafkaStreams(topology, settings).start();
    }

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        super.init(context);
        ids = context.getStateStore("ids");
        counts = context.getStateStore("counts");
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        Event event = JSON.parseObject(record.value(), Event.class);
        if (event.request_id == null) {
            context().forward(record.withValue(Arrays.toString(countsOf(record.key())).getBytes(UTF_8)));
            return;
        }
        byte[] id = (event.request_id + '\0' + event.customer_id + '\0' + event.action_id).getBytes(UTF_8);
        long[] times = unpacked(ids.get(id), new long[] {NEVER, NEVER, NEVER});
        int place = event.outcome == null ? 0 : event.outcome.equals("positive") ? 1 : 2;
        if (event.time >= times[place]) return;
        long[] totals = countsOf(record.key());
        add(totals, times, -1);
        times[place] = event.time;
        add(totals, times, 1);
        ids.put(id, packed(times));
        counts.put(record.key(), packed(totals));
    }

    long[] countsOf(byte[] action) {
        return unpacked(counts.get(action), new long[4]);
    }

    static void add(long[] totals, long[] times, int sign) {
        if (times[0] == NEVER) return;
        boolean positive = times[1] <= times[0] + WINDOW_MS;
        totals[0] += sign;
        if (positive) totals[1] += sign;
        if (!positive && times[2] != NEVER) totals[2] += sign;
        if (!positive && times[1] != NEVER) totals[3] += sign;
    }

    static long[] unpacked(byte[] stored, long[] otherwise) {
        if (stored != null) ByteBuffer.wrap(stored).asLongBuffer().get(otherwise);
        return otherwise;
    }

    static byte[] packed(long[] values) {
        var buffer = ByteBuffer.allocate(8 * values.length);
        buffer.asLongBuffer().put(values);
        return buffer.array();
    }
}
