import com.google.protobuf.ByteString;
import io.axoniq.axonserver.connector.ResultStream;
import io.axoniq.axonserver.connector.event.DcbEventChannel;
import io.axoniq.axonserver.connector.event.SnapshotChannel;
import io.axoniq.axonserver.grpc.event.dcb.AddSnapshotRequest;
import io.axoniq.axonserver.grpc.event.dcb.AppendEventsResponse;
import io.axoniq.axonserver.grpc.event.dcb.DeleteSnapshotsRequest;
import io.axoniq.axonserver.grpc.event.dcb.Event;
import io.axoniq.axonserver.grpc.event.dcb.GetLastSnapshotRequest;
import io.axoniq.axonserver.grpc.event.dcb.ListSnapshotsRequest;
import io.axoniq.axonserver.grpc.event.dcb.Snapshot;
import io.axoniq.axonserver.grpc.event.dcb.SourceEventsResponse;
import io.axoniq.axonserver.grpc.event.dcb.StreamEventsRequest;
import io.axoniq.axonserver.grpc.event.dcb.StreamEventsResponse;
import io.axoniq.axonserver.grpc.event.dcb.TaggedEvent;
import java.time.Duration;
import java.time.Instant;
import java.util.List;

/** The event store, its snapshots and its scheduler. */
final class EventStoreChecks {
    private EventStoreChecks() {}

    static void transactionsAndConditions(Suite suite) throws Exception {
        DcbEventChannel store = suite.connect().dcbEventChannel();
        long marker = Expect.all(store.source(Events.allAbout("maths"))).get(0).getConsistencyMarker();
        store.startTransaction().append(Events.event("RolledBack", "maths")).rollback();
        AppendEventsResponse appended = Expect.done(store.startTransaction(Events.unless("maths", marker))
                .append(Events.event("Opened", "maths"))
                .append(Events.event("Joined", "maths"))
                .commit());
        Expect.equal(appended.getSequenceOfTheFirstEvent(), marker);
        Expect.equal(appended.getConsistencyMarker(), marker + 2);
        Expect.refused(
                store.append(Events.unless("maths", marker), Events.event("Late", "maths")),
                "ConsistencyConditionException: Consistency condition is not met.");

        List<SourceEventsResponse> sourced = Expect.all(store.source(Events.allAbout("maths")));
        Expect.equal(
                sourced.stream().map(each -> each.getEvent().getEvent().getName()).toList(),
                List.of("Opened", "Joined", ""));
        Expect.equal(sourced.get(2).getConsistencyMarker(), marker + 2);
    }

    static void contextsTagsAndTimes(Suite suite) throws Exception {
        DcbEventChannel store = suite.connect("client", "billing").dcbEventChannel();
        for (long timestamp : List.of(10, 30, 20)) {
            Event event = Event.newBuilder().setTimestamp(timestamp).build();
            Expect.done(store.append(TaggedEvent.newBuilder().setEvent(event).addTag(Events.tag("old")).build()));
        }
        Expect.equal(Expect.done(store.tail()).getSequence(), 0L);
        Expect.equal(Expect.done(store.head()).getSequence(), 3L);
        Expect.equal(Expect.done(store.getSequenceAt(Instant.ofEpochMilli(20))).getSequence(), 1L);
        Expect.done(store.addTags(1, List.of(Events.tag("new"))));
        Expect.done(store.removeTags(1, List.of(Events.tag("old"))));
        Expect.equal(Expect.done(store.tagsFor(1)).getTagList(), List.of(Events.tag("new")));
        Expect.equal(Expect.next(store.source(Events.allAbout("new"))).getEvent().getSequence(), 1L);
    }

    static void snapshots(Suite suite) throws Exception {
        SnapshotChannel snapshots = suite.connect().snapshotChannel();
        ByteString key = ByteString.copyFromUtf8("maths");
        GetLastSnapshotRequest last = GetLastSnapshotRequest.newBuilder().setKey(key).build();
        Expect.refused(snapshots.getLastSnapshot(last), "No snapshot found");
        DcbEventChannel store = suite.connect().dcbEventChannel();
        for (long sequence = 1; sequence <= 4; sequence++) {
            Expect.done(store.append(Events.event("Covered", "snapshots")));
            Expect.done(snapshots.addSnapshot(AddSnapshotRequest.newBuilder()
                    .setKey(key)
                    .setSequence(sequence)
                    .setSnapshot(Snapshot.newBuilder().setName("at " + sequence))
                    .build()));
        }
        Expect.done(snapshots.deleteSnapshots(
                DeleteSnapshotsRequest.newBuilder().setKey(key).setToSequence(2).build()));
        ListSnapshotsRequest belowFour = ListSnapshotsRequest.newBuilder().setKey(key).setToSequence(4).build();
        Expect.equal(
                Expect.all(snapshots.listSnapshots(belowFour)).stream().map(each -> each.getSequence()).toList(),
                List.of(3L, 2L));
        Expect.equal(Expect.done(snapshots.getLastSnapshot(last)).getSnapshot().getName(), "at 4");
    }

    static void scheduledEvents(Suite suite) throws Exception {
        DcbEventChannel store = suite.connect().dcbEventChannel();
        long head = Expect.done(store.head()).getSequence();
        ResultStream<StreamEventsResponse> stream =
                store.stream(StreamEventsRequest.newBuilder().setFromSequence(head).build());
        String cancelled = Expect.done(store.scheduleEvent(Duration.ofDays(1), Events.named("Cancelled")));
        String moved = Expect.done(store.scheduleEvent(Duration.ofDays(1), Events.named("Moved")));
        Expect.equal(Expect.done(store.cancelSchedule(cancelled)).getSuccess(), true);
        Expect.refused(store.reschedule(cancelled, Instant.EPOCH, null), "INVALID_ARGUMENT");
        Instant due = Instant.now().plusMillis(200);
        Expect.done(store.reschedule(moved, due, null));
        Event fired = Expect.next(stream).getEvent().getEvent();
        Expect.equal(fired.getName(), "Moved");
        Expect.equal(fired.getTimestamp() >= due.toEpochMilli(), true);
    }
}
