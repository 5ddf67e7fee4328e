// The optimisers' steps. `reference/updates.py` gives the recurrences.

enum Rule { SGD, MOMENTUM, NESTEROV, ADAM };  // in the order of their names in `specs.py`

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
// `first` and `second` are the slots. Adam's `rate` includes the correction of its mean.
// Each `rest` is 1 minus its decay, worked out before rounding to a float.
KERNEL update(int rule, const float* gradient, float per_row, const double* parts, int part_count,
              float clip_norm, float clip_epsilon, float l2, int decayed, float rate, float momentum,
              float momentum_rest, float square_decay, float square_rest, float for_square, float epsilon,
              float* first, float* second, float* weights, int size) {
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
    if (i < decayed) g += l2 * weights[i];

    if (rule == SGD) {
        weights[i] -= rate * g;
    } else if (rule == ADAM) {
        const float mean = first[i] = momentum * first[i] + momentum_rest * g;
        const float square = second[i] = square_decay * second[i] + square_rest * g * g;
        weights[i] -= rate * mean / (sqrtf(for_square * square) + epsilon);
    } else {
        const float velocity = first[i] = momentum * first[i] - rate * g;
        weights[i] += rule == MOMENTUM ? velocity : momentum * velocity - rate * g;
    }
}
