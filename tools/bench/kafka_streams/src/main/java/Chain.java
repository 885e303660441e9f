import java.nio.ByteBuffer;

/**
 * One subscriber's minute chain; one instance is reused for every call.
 *
 * <p>Runs of busy minutes are (first, last + 1), counted from the minute before the window, so that each
 * takes four bytes of changelog. They are sorted and never touch.
 */
final class Chain {
    private static final int HEADER_BYTES = Long.BYTES + 1;
    private static final byte[] EMPTY = new byte[HEADER_BYTES];

    long latestEnd;
    boolean alerting;
    private final int window;
    private final char[] runs;
    private int size;
    private int busyMinutes;

    Chain(int windowMinutes) {
        window = windowMinutes;
        runs = new char[windowMinutes + 2];
    }

    /** Become the stored chain (null for a new subscriber) with one more call, in one merging pass. */
    void load(byte[] stored, long start, int duration) {
        ByteBuffer old = ByteBuffer.wrap(stored == null ? EMPTY : stored);
        long previousEnd = old.getLong();
        alerting = old.get() != 0;
        latestEnd = Math.max(previousEnd, start + duration);
        int shift = (int) (latestEnd / 60 - previousEnd / 60);
        long oldest = latestEnd / 60 - window;
        int callFirst = (int) (start / 60 - oldest);
        int callStop = (int) ((start + duration + 59) / 60 - oldest);

        size = 0;
        busyMinutes = 0;
        boolean pending = duration > 0;
        while (old.hasRemaining()) {
            int first = old.getChar() - shift;
            int stop = old.getChar() - shift;
            if (pending && callFirst <= first) {
                append(callFirst, callStop);
                pending = false;
            }
            append(first, stop);
        }
        if (pending) {
            append(callFirst, callStop);
        }
    }

    private void append(int first, int stop) {
        if (stop <= 0) {
            return;
        }
        first = Math.max(first, 0);
        if (size == 0 || first > runs[size - 1]) {
            busyMinutes += stop - first;
            runs[size++] = (char) first;
            runs[size++] = (char) stop;
        } else if (stop > runs[size - 1]) {
            busyMinutes += stop - runs[size - 1];
            runs[size - 1] = (char) stop;
        }
    }

    /** n00, n01, n10 and n11 at the latest call end. */
    int[] counts() {
        int n = size / 2;
        int n01 = n > 0 && runs[0] == 0 ? n - 1 : n;
        int n10 = n > 0 && runs[size - 1] > window ? n - 1 : n;
        int n11 = busyMinutes - n;
        return new int[] {window - n01 - n10 - n11, n01, n10, n11};
    }

    byte[] toBytes() {
        ByteBuffer bytes = ByteBuffer.allocate(HEADER_BYTES + size * Character.BYTES);
        bytes.putLong(latestEnd).put((byte) (alerting ? 1 : 0)).asCharBuffer().put(runs, 0, size);
        return bytes.array();
    }
}
