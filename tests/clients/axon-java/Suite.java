import io.axoniq.axonserver.connector.AxonServerConnection;
import io.axoniq.axonserver.connector.AxonServerConnectionFactory;
import io.axoniq.axonserver.connector.impl.ServerAddress;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Axon's Java connector against the nodes whose loopback ports are the arguments. Started by drive.py. */
final class Suite {
    private interface Check {
        void run(Suite suite) throws Exception;
    }

    private final ServerAddress[] nodes;
    private final List<AxonServerConnectionFactory> clients = new ArrayList<>();
    private final BufferedReader answers =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Suite(String[] ports) {
        nodes = Arrays.stream(ports)
                .map(port -> new ServerAddress("127.0.0.1", Integer.parseInt(port)))
                .toArray(ServerAddress[]::new);
    }

    public static void main(String[] ports) {
        // With no address the connector would try its default one.
        Expect.equal(ports.length, 3);
        Suite suite = new Suite(ports);
        suite.check("transactions and conditions", EventStoreChecks::transactionsAndConditions);
        suite.check("contexts, tags and times", EventStoreChecks::contextsTagsAndTimes);
        suite.check("snapshots", EventStoreChecks::snapshots);
        suite.check("scheduled events", EventStoreChecks::scheduledEvents);
        suite.check("a stream's life", StreamChecks::createConsumeResetDelete);
        suite.check("a stream that is shared and resized", StreamChecks::shareAndResize);
        suite.check("the control stream", ConnectionChecks::controlStream);
        suite.check("nodes that are stopped", it -> ConnectionChecks.movesBetweenNodes(it, "stop"));
        suite.check("nodes that are killed", it -> ConnectionChecks.movesBetweenNodes(it, "kill"));
        System.exit(0);
    }

    private void check(String name, Check check) {
        System.err.print(name + " ... ");
        try {
            check.run(this);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        clients.forEach(AxonServerConnectionFactory::shutdown);
        clients.clear();
        System.err.println("ok");
    }

    /** A client of all nodes, which lasts until the end of the check. */
    AxonServerConnection connect(String client, String context) throws Exception {
        AxonServerConnectionFactory factory = AxonServerConnectionFactory.forClient("suite", client)
                .routingServers(nodes)
                .reconnectInterval(100, TimeUnit.MILLISECONDS)
                .usingKeepAlive(1, Expect.PATIENCE_SECONDS, TimeUnit.SECONDS, true)
                .build();
        clients.add(factory);
        AxonServerConnection connection = factory.connect(context);
        Expect.eventually("a connection", connection::isReady);
        return connection;
    }

    AxonServerConnection connect() throws Exception {
        return connect("client", "default");
    }

    int nodeCount() {
        return nodes.length;
    }

    /** Has a node killed, stopped or restarted. */
    void order(String action, int node) throws IOException {
        System.out.println(action + " " + node);
        Expect.equal(answers.readLine(), "");
    }
}
