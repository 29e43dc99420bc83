import io.axoniq.axonserver.connector.AxonServerConnection;
import io.axoniq.axonserver.connector.event.EventChannel;
import io.axoniq.axonserver.connector.event.PersistentStreamProperties;
import io.axoniq.axonserver.grpc.streams.CreateResult;
import io.axoniq.axonserver.grpc.streams.SegmentPosition;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/** Persistent streams. */
final class StreamChecks {
    private static final String ID = "projection";

    private StreamChecks() {}

    private static PersistentStreamProperties fromHead(int segments, String policy, String filter) {
        return new PersistentStreamProperties(
                "Projection", segments, policy, List.of(), PersistentStreamProperties.HEAD_POSITION, filter);
    }

    /** Appends events about twenty courses, and returns the first sequence. */
    private static long append(AxonServerConnection connection, String name, int count) throws Exception {
        var events = IntStream.range(0, count).mapToObj(number -> Events.event(name, "c" + number % 20)).toList();
        return Expect.done(connection.dcbEventChannel().append(events)).getSequenceOfTheFirstEvent();
    }

    private static List<SegmentPosition> segments(EventChannel channel) throws Exception {
        return Expect.done(channel.persistentStreams()).get(0).getSegmentsList();
    }

    private static void untilOwners(EventChannel channel, String sortedOwners) throws Exception {
        Expect.eventually("the owners " + sortedOwners, () -> {
            var owners = segments(channel).stream().map(SegmentPosition::getClientId).sorted();
            return String.join("", owners.toList()).equals(sortedOwners);
        });
    }

    private static void untilAcked(EventChannel channel, long last) throws Exception {
        Expect.eventually("acks", () -> segments(channel).stream().allMatch(each -> each.getPosition() == last));
    }

    static void createConsumeResetDelete(Suite suite) throws Exception {
        AxonServerConnection connection = suite.connect();
        EventChannel channel = connection.eventChannel();
        Expect.refused(channel.createPersistentStream(ID, fromHead(1, "SequentialPolicy", "colour = 1")), "column 1");
        var properties = fromHead(1, "SequentialPolicy", "payloadType = \"Wanted\"");
        Expect.equal(Expect.done(channel.createPersistentStream(ID, properties)), CreateResult.created);
        Expect.equal(Expect.done(channel.createPersistentStream(ID, properties)), CreateResult.already_exists);
        Expect.done(channel.updatePersistentStreamName(ID, "Renamed"));
        Expect.equal(Expect.done(channel.persistentStreams()).get(0).getStreamName(), "Renamed");

        Member member = new Member(channel, ID, properties);
        append(connection, "Unwanted", 5);
        long first = append(connection, "Wanted", 50);
        untilAcked(channel, first + 49);
        Expect.equal(member.tokens(), LongStream.range(first, first + 50).boxed().toList());

        member.events.clear();
        Expect.done(channel.resetPersistentStreamAtPosition(ID, first + 48));
        long fresh = append(connection, "Wanted", 1);
        untilAcked(channel, fresh);
        Expect.equal(member.tokens(), List.of(first + 48, first + 49, fresh));
        Expect.equal(member.events.stream().map(event -> event.getReplay()).toList(), List.of(true, true, false));

        Expect.done(channel.deletePersistentStream(ID));
        Expect.equal(Expect.done(member.ended).getMessage().contains("deleted"), true);
        Expect.equal(Expect.done(channel.persistentStreams()), List.of());
    }

    static void shareAndResize(Suite suite) throws Exception {
        AxonServerConnection connection = suite.connect("a", "default");
        EventChannel channel = connection.eventChannel();
        var properties = fromHead(4, "SequentialPerAggregatePolicy", "");
        Member a = new Member(channel, ID, properties);
        Expect.eventually("the stream", () -> !Expect.done(channel.persistentStreams()).isEmpty());
        long first = append(connection, "Shared", 100);
        Member b = new Member(suite.connect("b", "default").eventChannel(), ID, properties);
        untilOwners(channel, "aabb");
        append(connection, "Shared", 100);
        Expect.done(channel.setPersistentStreamSegments(ID, 6));
        untilOwners(channel, "aaabbb");
        append(connection, "Shared", 100);
        untilAcked(channel, first + 299);
        b.stream.close();
        untilOwners(channel, "aaaaaa");
        append(connection, "Shared", 100);
        untilAcked(channel, first + 399);

        // Every segment was drained before it moved, so nothing comes twice.
        Expect.equal(b.events.isEmpty(), false);
        Expect.equal(
                Stream.concat(a.tokens().stream(), b.tokens().stream()).sorted().toList(),
                LongStream.range(first, first + 400).boxed().toList());
    }
}
