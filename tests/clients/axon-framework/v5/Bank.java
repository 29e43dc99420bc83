package bank;

import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.axonframework.axonserver.connector.AxonServerConfiguration;
import org.axonframework.common.configuration.AxonConfiguration;
import org.axonframework.eventsourcing.annotation.EventSourcedEntity;
import org.axonframework.eventsourcing.annotation.EventSourcingHandler;
import org.axonframework.eventsourcing.annotation.EventTag;
import org.axonframework.eventsourcing.annotation.reflection.EntityCreator;
import org.axonframework.eventsourcing.configuration.EventSourcedEntityModule;
import org.axonframework.eventsourcing.configuration.EventSourcingConfigurer;
import org.axonframework.messaging.commandhandling.annotation.Command;
import org.axonframework.messaging.commandhandling.annotation.CommandHandler;
import org.axonframework.messaging.commandhandling.configuration.CommandHandlingModule;
import org.axonframework.messaging.commandhandling.gateway.CommandGateway;
import org.axonframework.messaging.core.unitofwork.ProcessingContext;
import org.axonframework.messaging.eventhandling.annotation.EventHandler;
import org.axonframework.messaging.eventhandling.configuration.EventProcessorModule;
import org.axonframework.messaging.eventhandling.gateway.EventAppender;
import org.axonframework.messaging.queryhandling.QueryUpdateEmitter;
import org.axonframework.messaging.queryhandling.annotation.QueryHandler;
import org.axonframework.messaging.queryhandling.configuration.QueryHandlingModule;
import org.axonframework.messaging.queryhandling.gateway.QueryGateway;
import org.axonframework.modelling.annotation.InjectEntity;
import org.axonframework.modelling.annotation.TargetEntityId;
import reactor.core.publisher.Flux;

/** An application on Axon Framework 5, with its default buses and store. 5.0 has no snapshots and no scatter-gather. */
public final class Bank {
    @Command(routingKey = "account")
    public record Deposit(@TargetEntityId String account, String id) {}

    /** `count` is how many deposits the account has had, by its state as it was loaded. */
    public record Deposited(@EventTag(key = "account") String account, String id, int count) {}

    public record Total(int unit) {}

    public record Numbers(int from) {}

    @EventSourcedEntity(tagKey = "account")
    public static final class Account {
        private int count;

        @EntityCreator
        public Account() {}

        @EventSourcingHandler
        public void on(Deposited event) {
            count++;
        }
    }

    public static final class Teller {
        private Teller() {}

        @CommandHandler(commandName = "bank.Deposit")
        public void handle(Deposit command, @InjectEntity Account account, EventAppender events) {
            Traffic.say("handled " + command.id());
            events.append(new Deposited(command.account(), command.id(), account.count + 1));
        }
    }

    public static final class Projection {
        private final AtomicInteger total = new AtomicInteger();

        private Projection() {}

        @EventHandler
        public void on(Deposited event, ProcessingContext context) {
            Traffic.say("projected " + event.id() + " " + event.account() + " " + event.count());
            QueryUpdateEmitter.forContext(context).emit(Total.class, query -> true, total.incrementAndGet());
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

    private Bank() {}

    /** The arguments are the instance's name, its context and its servers. */
    public static void main(String[] arguments) throws Exception {
        AxonServerConfiguration server = new AxonServerConfiguration();
        server.setComponentName("bank");
        server.setContext(arguments[1]);
        server.setServers(arguments[2]);
        Projection projection = new Projection();
        // With several segments, 5.0.0's processor can drop events that it has received. See docs/axon.md.
        var processor = EventProcessorModule.pooledStreaming("projection")
                .eventHandlingComponents(components -> components.autodetected(unused -> projection))
                .customized((unused, settings) -> settings.initialSegmentCount(1));
        AxonConfiguration axon = EventSourcingConfigurer.create()
                .componentRegistry(all -> all.registerComponent(AxonServerConfiguration.class, unused -> server))
                .registerEntity(EventSourcedEntityModule.autodetected(String.class, Account.class))
                .registerCommandHandlingModule(CommandHandlingModule.named("teller")
                        .commandHandlers()
                        .annotatedCommandHandlingComponent(unused -> new Teller()))
                .registerQueryHandlingModule(QueryHandlingModule.named("totals")
                        .queryHandlers()
                        .annotatedQueryHandlingComponent(unused -> projection))
                .messaging(messaging -> messaging.eventProcessing(
                        processing -> processing.pooledStreaming(pooled -> pooled.processor(processor))))
                .start();
        CommandGateway commands = axon.getComponent(CommandGateway.class);
        QueryGateway queries = axon.getComponent(QueryGateway.class);
        Traffic.run(arguments[0], (account, id) -> commands.send(new Deposit(account, id)).getResultMessage(), Map.of(
                "direct", () -> Traffic.await(queries.query(new Total(1), Integer.class)) >= 0,
                "streaming", () -> Traffic.NUMBERS.equals(Flux.from(queries.streamingQuery(new Numbers(0), Integer.class))
                        .collectList()
                        .block(Traffic.PATIENCE)),
                "subscription", () -> subscribe(queries)));
    }

    private static boolean subscribe(QueryGateway queries) {
        List<Integer> totals = Flux.from(queries.subscriptionQuery(new Total(1), Integer.class))
                .take(3)
                .collectList()
                .block(Traffic.PATIENCE);
        return totals.size() == 3 && totals.get(2) > 0;
    }
}
