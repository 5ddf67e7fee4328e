// The optimisers' steps. `rules.py` writes `Constants` and `apply_rule`.

// Each block writes its part of the squared norm. A gradient that needs clipping may overflow a float's square.
KERNEL sum_squares(const float* gradient, float per_row, int size, double* parts) {
    double total = 0.0;
    for (long long i = element(); i < size; i += gridDim.x * THREADS) {
        const double g = gradient[i] * per_row;
        total += g * g;
    }
    total = sum(total, THREADS);
    if (threadIdx.x == 0) parts[blockIdx.x] = total;
}

// With a `part_count` (at most THREADS) above 0, every block finishes the norm for itself, which saves a launch.
// `first` and `second` are the slots. They and `lag` may be null.
KERNEL update(int rule, const float* gradient, float per_row, const double* parts, int part_count,
              float clip_norm, float clip_epsilon, float l2, float kept, int decayed, Constants constants,
              float* first, float* second, float lag_gain, float* lag, float* weights, int size) {
    float clip = 1.f;
    if (part_count > 0) {
        const int thread = threadIdx.x;
        const double norm = sqrt(sum(thread < part_count ? parts[thread] : 0.0, THREADS));
        clip = (float)(clip_norm / (norm + clip_epsilon));
        if (clip > 1.f) clip = 1.f;
    }
    const int i = element();
    if (i >= size) return;

    float g = gradient[i] * per_row * clip;
    float w = weights[i];
    if (i < decayed) {
        g += l2 * w;
        w *= kept;
    }

    const Next next = apply_rule(rule, w, g, first ? first[i] : 0.f, second ? second[i] : 0.f, constants);
    if (lag) lag[i] += lag_gain * (next.weight - weights[i]);
    weights[i] = next.weight;
    if (first) first[i] = next.first;
    if (second) second[i] = next.second;
}
