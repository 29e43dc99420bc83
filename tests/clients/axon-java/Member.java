import io.axoniq.axonserver.connector.event.EventChannel;
import io.axoniq.axonserver.connector.event.PersistentStream;
import io.axoniq.axonserver.connector.event.PersistentStreamCallbacks;
import io.axoniq.axonserver.connector.event.PersistentStreamProperties;
import io.axoniq.axonserver.connector.event.PersistentStreamSegment;
import io.axoniq.axonserver.grpc.streams.PersistentStreamEvent;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;

/** A client of a persistent stream that acks each event, and drains each segment that is closed. */
final class Member {
    /** Few, so that the permits must be renewed. */
    private static final int PERMITS = 8;

    final List<PersistentStreamEvent> events = new CopyOnWriteArrayList<>();
    final CompletableFuture<Throwable> ended = new CompletableFuture<>();
    final PersistentStream stream;

    Member(EventChannel channel, String id, PersistentStreamProperties properties) {
        PersistentStreamCallbacks callbacks =
                new PersistentStreamCallbacks(null, this::take, this::take, ended::complete);
        stream = channel.openPersistentStream(id, PERMITS, PERMITS / 2, callbacks, properties);
    }

    private synchronized void take(PersistentStreamSegment segment) {
        for (var event = segment.nextIfAvailable(); event != null; event = segment.nextIfAvailable()) {
            events.add(event);
            segment.acknowledge(event.getEvent().getToken());
        }
        if (segment.isClosed()) {
            segment.acknowledge(PersistentStreamSegment.PENDING_WORK_DONE_MARKER);
        }
    }

    List<Long> tokens() {
        return events.stream().map(event -> event.getEvent().getToken()).toList();
    }
}
