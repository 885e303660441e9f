import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;

/** The settings in job.json, and scoring against its codebook. */
final class Job {
    final int windowMinutes;
    final double open;
    final double close;
    final String sampleSuffix;
    private final List<double[]> normal = new ArrayList<>();
    private final List<double[]> fraud = new ArrayList<>();
    private final double[] nLogN;

    Job(JsonNode json) {
        windowMinutes = json.get("window_minutes").asInt();
        open = json.get("open").asDouble();
        close = json.get("close").asDouble();
        sampleSuffix = json.get("sample_suffix").asText();
        if (windowMinutes >= Character.MAX_VALUE) {
            throw new IllegalArgumentException("Chain stores a minute of the window in 16 bits");
        }
        for (JsonNode prototype : json.get("prototypes")) {
            double begin = prototype.get("begin").asDouble();
            double stay = prototype.get("stay").asDouble();
            double[] logs = {Math.log(1 - begin), Math.log(begin), Math.log(1 - stay), Math.log(stay)};
            (prototype.get("fraud").asBoolean() ? fraud : normal).add(logs);
        }
        nLogN = new double[windowMinutes + 1];
        for (int n = 1; n <= windowMinutes; n++) {
            nLogN[n] = n * Math.log(n);
        }
    }

    /** dn / (dn + df), where d = sum n[i,j] log(n[i,j] / n[i] / theta[i,j]). */
    double score(int[] n) {
        double own = nLogN[n[0]] + nLogN[n[1]] - nLogN[n[0] + n[1]]
                + nLogN[n[2]] + nLogN[n[3]] - nLogN[n[2] + n[3]];
        double toNormal = own - bestLogLikelihood(normal, n);
        double toFraud = own - bestLogLikelihood(fraud, n);
        return toNormal / (toNormal + toFraud);
    }

    private static double bestLogLikelihood(List<double[]> prototypes, int[] n) {
        double best = Double.NEGATIVE_INFINITY;
        for (double[] logs : prototypes) {
            best = Math.max(best, n[0] * logs[0] + n[1] * logs[1] + n[2] * logs[2] + n[3] * logs[3]);
        }
        return best;
    }
}
