import io.axoniq.axonserver.connector.AxonServerConnection;
import io.axoniq.axonserver.connector.control.ControlChannel;
import io.axoniq.axonserver.connector.event.DcbEventChannel;
import io.axoniq.axonserver.grpc.control.Heartbeat;
import io.axoniq.axonserver.grpc.control.PlatformInboundInstruction;
import java.util.concurrent.ExecutionException;

/** How the connector keeps its connection. */
final class ConnectionChecks {
    private ConnectionChecks() {}

    static void controlStream(Suite suite) throws Exception {
        AxonServerConnection connection = suite.connect();
        ControlChannel control = connection.controlChannel();
        // More than the connector's window for instructions.
        for (int beat = 0; beat < 200; beat++) {
            Expect.done(control.sendInstruction(PlatformInboundInstruction.newBuilder()
                    .setInstructionId("beat " + beat)
                    .setHeartbeat(Heartbeat.getDefaultInstance())
                    .build()));
        }
        Expect.refused(connection.adminChannel().getAllUsers(), "UNIMPLEMENTED");
    }

    /** Each node goes down in its turn, so the client's own does, and so does the leader. */
    static void movesBetweenNodes(Suite suite, String action) throws Exception {
        DcbEventChannel store = suite.connect().dcbEventChannel();
        for (int node = 0; node < suite.nodeCount(); node++) {
            String course = action + node;
            suite.order(action, node);
            Expect.eventually("an append", () -> appendOnce(store, course));
            Expect.equal(Expect.all(store.source(Events.allAbout(course))).size(), 2);
            suite.order("restart", node);
        }
    }

    /** The condition makes it safe to try again when the outcome is unknown. */
    private static boolean appendOnce(DcbEventChannel store, String course) throws Exception {
        try {
            Expect.done(store.append(Events.unless(course, 0), Events.event("Opened", course)));
            return true;
        } catch (ExecutionException failure) {
            return failure.getMessage().contains("Consistency condition is not met");
        }
    }
}
