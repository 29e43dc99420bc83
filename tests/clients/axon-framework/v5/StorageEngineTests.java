package bank;

import io.axoniq.axonserver.connector.AxonServerConnection;
import io.axoniq.axonserver.connector.AxonServerConnectionFactory;
import io.axoniq.axonserver.connector.impl.ServerAddress;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import org.axonframework.axonserver.connector.event.AxonServerEventStorageEngine;
import org.axonframework.conversion.json.JacksonConverter;
import org.axonframework.eventsourcing.eventstore.StorageEngineTestSuite;
import org.axonframework.messaging.core.unitofwork.ProcessingContext;
import org.axonframework.messaging.eventhandling.conversion.DelegatingEventConverter;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;
import org.junit.platform.launcher.listeners.TestExecutionSummary;

/** The tests that Axon Framework publishes for event stores, on its own engine for Axon Server. */
final class StorageEngineTests extends StorageEngineTestSuite<AxonServerEventStorageEngine> {
    private static final int TESTS = 31;

    private static AxonServerConnection connection;

    @Override
    protected AxonServerEventStorageEngine buildStorageEngine() {
        return new AxonServerEventStorageEngine(connection, new DelegatingEventConverter(new JacksonConverter()));
    }

    @Override
    protected ProcessingContext processingContext() {
        return null;
    }

    /** The arguments are an empty context, and a node's port on loopback. */
    public static void main(String[] arguments) {
        connection = AxonServerConnectionFactory.forClient("storage-engine-tests")
                .routingServers(new ServerAddress("127.0.0.1", Integer.parseInt(arguments[1])))
                .build()
                .connect(arguments[0]);
        SummaryGeneratingListener listener = new SummaryGeneratingListener();
        LauncherFactory.create().execute(
                LauncherDiscoveryRequestBuilder.request()
                        .selectors(DiscoverySelectors.selectClass(StorageEngineTests.class))
                        .build(),
                listener);
        TestExecutionSummary summary = listener.getSummary();
        summary.printFailuresTo(new PrintWriter(System.out, true, StandardCharsets.UTF_8), 12);
        System.out.println("StorageEngineTestSuite: " + summary.getTestsSucceededCount() + " of " + TESTS + " pass");
        System.exit(summary.getTotalFailureCount() == 0 && summary.getTestsSucceededCount() == TESTS ? 0 : 1);
    }
}
