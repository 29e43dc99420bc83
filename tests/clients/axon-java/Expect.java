import io.axoniq.axonserver.connector.ResultStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** Assertions, and waits that give up. */
final class Expect {
    static final long PATIENCE_SECONDS = 60;

    private Expect() {}

    static <T> void equal(T found, T expected) {
        if (!Objects.equals(found, expected)) {
            throw new AssertionError("expected " + expected + ", and found " + found);
        }
    }

    static <T> T done(Future<T> future) throws Exception {
        return future.get(PATIENCE_SECONDS, TimeUnit.SECONDS);
    }

    static void refused(Future<?> future, String words) throws Exception {
        try {
            throw new AssertionError("expected a refusal, and found " + done(future));
        } catch (ExecutionException refusal) {
            if (!refusal.getMessage().contains(words)) {
                throw refusal;
            }
        }
    }

    static void eventually(String what, Callable<Boolean> holds) throws Exception {
        long start = System.nanoTime();
        while (!holds.call()) {
            if (System.nanoTime() - start > TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS)) {
                throw new AssertionError("gave up waiting for " + what);
            }
            Thread.sleep(10);
        }
    }

    static <T> T next(ResultStream<T> stream) throws InterruptedException {
        return Objects.requireNonNull(stream.nextIfAvailable(PATIENCE_SECONDS, TimeUnit.SECONDS), "no message");
    }

    /** All of a stream that ends well. */
    static <T> List<T> all(ResultStream<T> stream) throws Exception {
        List<T> items = new ArrayList<>();
        eventually("the end of a stream", () -> {
            for (T item = stream.nextIfAvailable(); item != null; item = stream.nextIfAvailable()) {
                items.add(item);
            }
            return stream.isClosed();
        });
        equal(stream.getError().orElse(null), null);
        return items;
    }
}
