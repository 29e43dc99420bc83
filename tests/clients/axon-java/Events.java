import com.google.protobuf.ByteString;
import io.axoniq.axonserver.grpc.event.dcb.ConsistencyCondition;
import io.axoniq.axonserver.grpc.event.dcb.Criterion;
import io.axoniq.axonserver.grpc.event.dcb.Event;
import io.axoniq.axonserver.grpc.event.dcb.SourceEventsRequest;
import io.axoniq.axonserver.grpc.event.dcb.Tag;
import io.axoniq.axonserver.grpc.event.dcb.TaggedEvent;
import io.axoniq.axonserver.grpc.event.dcb.TagsAndNamesCriterion;

/** Short ways to the connector's messages. */
final class Events {
    private Events() {}

    static Tag tag(String course) {
        return Tag.newBuilder()
                .setKey(ByteString.copyFromUtf8("course"))
                .setValue(ByteString.copyFromUtf8(course))
                .build();
    }

    static Event named(String name) {
        return Event.newBuilder().setName(name).build();
    }

    static TaggedEvent event(String name, String course) {
        return TaggedEvent.newBuilder().setEvent(named(name)).addTag(tag(course)).build();
    }

    static Criterion about(String course) {
        return Criterion.newBuilder().setTagsAndNames(TagsAndNamesCriterion.newBuilder().addTag(tag(course))).build();
    }

    static ConsistencyCondition unless(String course, long marker) {
        return ConsistencyCondition.newBuilder().addCriterion(about(course)).setConsistencyMarker(marker).build();
    }

    static SourceEventsRequest allAbout(String course) {
        return SourceEventsRequest.newBuilder().setFromSequence(Long.MIN_VALUE).addCriterion(about(course)).build();
    }
}
