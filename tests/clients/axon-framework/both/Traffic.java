package bank;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Keeps an application busy until its input ends, and prints a line for each thing that happens. See drive.py. */
final class Traffic {
    static final Duration PATIENCE = Duration.ofSeconds(60);
    /** What a streaming query gives. They are more than a handler's first credit. */
    static final List<Integer> NUMBERS = IntStream.range(0, 20).boxed().toList();
    /** Framework 4 hides the failure of a scatter-gather call, and gives no answer. */
    static final String NO_ANSWER = "no answer was gathered";

    private static final int ACCOUNTS = 3;
    private static final long PAUSE_MS = 60;

    private static volatile boolean resting;

    private Traffic() {}

    /**
     * @param deposit sends the command with this id to this account
     * @param queries each kind of query, which says whether its answer is right
     */
    static void run(
            String instance,
            BiFunction<String, String, Future<?>> deposit,
            Map<String, Callable<Boolean>> queries)
            throws IOException, InterruptedException {
        say("started");
        System.in.read();
        Function<Integer, Runnable> depositing = number -> () -> {
            String id = UUID.randomUUID().toString();
            attempt("acked " + id, () -> {
                await(deposit.apply(instance + number, id));
                return true;
            });
        };
        for (int number = 0; number < ACCOUNTS; number++) {
            repeat(depositing.apply(number));
        }
        queries.forEach((kind, query) -> repeat(() -> attempt("answered " + kind, query)));
        System.in.read();
        resting = true;
        // It goes on projecting until the end of its input, which also comes if the driver dies.
        System.in.read();
        Runtime.getRuntime().halt(0);
    }

    static <T> T await(Future<T> future) throws Exception {
        return future.get(PATIENCE.toSeconds(), TimeUnit.SECONDS);
    }

    static void say(String fact) {
        System.out.println("> " + fact.replace('\n', ' '));
    }

    private static void repeat(Runnable step) {
        new Thread(() -> {
            try {
                while (!resting) {
                    step.run();
                    Thread.sleep(PAUSE_MS);
                }
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        }).start();
    }

    private static void attempt(String success, Callable<Boolean> call) {
        try {
            say(call.call() ? success : "wrong " + success);
        } catch (Exception failure) {
            StringBuilder causes = new StringBuilder(success);
            boolean wasSent = true;
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                causes.append(" / ").append(cause);
                wasSent &= !isBetweenNodes(cause);
            }
            say((wasSent ? "failed " : "unsent ") + causes);
        }
    }

    /**
     * While the connector is choosing a node, it fails new calls by itself, in one of these ways. A status from a
     * server has words.
     */
    private static boolean isBetweenNodes(Throwable cause) {
        String words = String.valueOf(cause.getMessage());
        return switch (cause.getClass().getSimpleName()) {
            case "StatusRuntimeException", "AxonServerQueryDispatchException" ->
                    words.equals("UNAVAILABLE") || words.equals("UNAVAILABLE: Channel shutdown invoked");
            case "IllegalStateException" -> words.startsWith("Stream is already completed");
            default -> cause instanceof NoSuchElementException && words.equals(NO_ANSWER);
        };
    }
}
