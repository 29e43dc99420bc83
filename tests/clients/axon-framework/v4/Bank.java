package bank;

import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.axonframework.commandhandling.CommandHandler;
import org.axonframework.commandhandling.gateway.CommandGateway;
import org.axonframework.eventhandling.EventHandler;
import org.axonframework.eventsourcing.EventCountSnapshotTriggerDefinition;
import org.axonframework.eventsourcing.EventSourcingHandler;
import org.axonframework.eventsourcing.SnapshotTriggerDefinition;
import org.axonframework.eventsourcing.Snapshotter;
import org.axonframework.messaging.responsetypes.ResponseTypes;
import org.axonframework.modelling.command.AggregateCreationPolicy;
import org.axonframework.modelling.command.AggregateIdentifier;
import org.axonframework.modelling.command.AggregateLifecycle;
import org.axonframework.modelling.command.CreationPolicy;
import org.axonframework.modelling.command.TargetAggregateIdentifier;
import org.axonframework.queryhandling.QueryGateway;
import org.axonframework.queryhandling.QueryHandler;
import org.axonframework.queryhandling.QueryUpdateEmitter;
import org.axonframework.spring.stereotype.Aggregate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.stereotype.Component;
import reactor.core.publisher.Flux;

/** An application on Axon Framework 4, with the buses and stores that its Spring Boot starter gives it. */
@SpringBootApplication(proxyBeanMethods = false)
public class Bank {
    public record Deposit(@TargetAggregateIdentifier String account, String id) {}

    /** `count` is how many deposits the account has had, by its state as it was loaded. */
    public record Deposited(String account, String id, int count) {}

    public record Total(int unit) {}

    public record Numbers(int from) {}

    @Aggregate(snapshotTriggerDefinition = "often")
    public static class Account {
        @AggregateIdentifier
        public String account;

        public int count;
        private int eventsLoaded;

        public Account() {}

        @CommandHandler
        @CreationPolicy(AggregateCreationPolicy.CREATE_IF_MISSING)
        public void handle(Deposit command) {
            Traffic.say("handled " + command.id());
            if (eventsLoaded < count) {
                Traffic.say("loaded from a snapshot");
            }
            AggregateLifecycle.apply(new Deposited(command.account(), command.id(), count + 1));
        }

        @EventSourcingHandler
        public void on(Deposited event) {
            account = event.account();
            count++;
            eventsLoaded++;
        }
    }

    @Component
    public static class Projection {
        private final AtomicInteger total = new AtomicInteger();

        public Projection() {}

        @EventHandler
        public void on(Deposited event, QueryUpdateEmitter updates) {
            Traffic.say("projected " + event.id() + " " + event.account() + " " + event.count());
            updates.emit(Total.class, query -> true, total.incrementAndGet());
        }

        @QueryHandler
        public Integer answer(Total query) {
            return total.get();
        }

        @QueryHandler
        public Flux<Integer> answer(Numbers query) {
            return Flux.fromIterable(Traffic.NUMBERS);
        }
    }

    public Bank() {}

    @Bean
    public SnapshotTriggerDefinition often(Snapshotter snapshotter) {
        return new EventCountSnapshotTriggerDefinition(snapshotter, 3);
    }

    /** The arguments are the instance's name, its context and its servers. */
    public static void main(String[] arguments) throws Exception {
        ApplicationContext spring = SpringApplication.run(
                Bank.class,
                "--spring.application.name=bank",
                "--axon.axonserver.context=" + arguments[1],
                "--axon.axonserver.servers=" + arguments[2],
                "--axon.serializer.general=jackson");
        CommandGateway commands = spring.getBean(CommandGateway.class);
        QueryGateway queries = spring.getBean(QueryGateway.class);
        Traffic.run(arguments[0], (account, id) -> commands.send(new Deposit(account, id)), Map.of(
                "direct", () -> Traffic.await(queries.query(new Total(1), Integer.class)) >= 0,
                "streaming", () -> Traffic.NUMBERS.equals(Flux.from(queries.streamingQuery(new Numbers(0), Integer.class))
                        .collectList()
                        .block(Traffic.PATIENCE)),
                "scatter-gather", () -> scatterGather(queries),
                "subscription", () -> subscribe(queries)));
    }

    /** Both instances are one component, so one answers.  */
    private static boolean scatterGather(QueryGateway queries) {
        List<Integer> totals = queries.scatterGather(
                        new Total(1),
                        ResponseTypes.instanceOf(Integer.class),
                        Traffic.PATIENCE.toSeconds(),
                        TimeUnit.SECONDS)
                .toList();
        if (totals.isEmpty()) {
            throw new NoSuchElementException(Traffic.NO_ANSWER);
        }
        return totals.size() == 1;
    }

    private static boolean subscribe(QueryGateway queries) {
        try (var result = queries.subscriptionQuery(new Total(1), Integer.class, Integer.class)) {
            List<Integer> totals =
                    result.initialResult().concatWith(result.updates()).take(3).collectList().block(Traffic.PATIENCE);
            return totals.size() == 3 && totals.get(2) > 0;
        }
    }
}
