package bank;

import io.axoniq.axonserver.connector.AxonServerConnectionFactory;
import io.axoniq.axonserver.connector.impl.ServerAddress;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.axonframework.axonserver.connector.event.AxonServerEventStorageEngine;
import org.axonframework.conversion.json.JacksonConverter;
import org.axonframework.eventsourcing.eventstore.AppendCondition;
import org.axonframework.eventsourcing.eventstore.EventStorageEngine;
import org.axonframework.eventsourcing.eventstore.GenericTaggedEventMessage;
import org.axonframework.messaging.core.MessageType;
import org.axonframework.messaging.eventhandling.GenericEventMessage;
import org.axonframework.messaging.eventhandling.conversion.DelegatingEventConverter;

/** Shows what the framework makes of a commit whose outcome is unknown. The driver kills the node meanwhile. */
final class BrokenCommit {
    private BrokenCommit() {}

    private static CompletableFuture<?> commit(EventStorageEngine store) {
        var event = new GenericTaggedEventMessage<>(new GenericEventMessage(new MessageType("Noted"), "text"), Set.of());
        return store.appendEvents(AppendCondition.none(), null, event).join().commit(null);
    }

    /** The arguments are a context, and a node's port on loopback. */
    public static void main(String[] arguments) throws Exception {
        var connection = AxonServerConnectionFactory.forClient("broken-commit")
                .routingServers(new ServerAddress("127.0.0.1", Integer.parseInt(arguments[1])))
                .build()
                .connect(arguments[0]);
        var store = new AxonServerEventStorageEngine(connection, new DelegatingEventConverter(new JacksonConverter()));
        Traffic.await(commit(store));
        Traffic.say("connected");
        System.in.read();
        CompletableFuture<Throwable> failure = commit(store).handle((marker, thrown) -> thrown);
        Traffic.say("sent");
        for (Throwable cause = Traffic.await(failure); cause != null; cause = cause.getCause()) {
            Traffic.say(cause.getClass().getSimpleName());
        }
        System.exit(0);
    }
}
