// Activations and losses, for the kernels that apply them alone and for the one that runs a whole net.

// Both are in the order of their names in `specs.py`.
enum Activation { IDENTITY, RELU, TANH, SIGMOID, SOFTPLUS };
enum Loss { CROSS_ENTROPY, SQUARED_ERROR };

__device__ inline float activated(int activation, float z) {
    switch (activation) {
        case RELU: return z < 0.f ? 0.f : z;  // fmaxf would turn NaN into 0 and hide a diverged run.
        case TANH: return tanhf(z);
        case SIGMOID: return expf(fminf(z, 0.f)) / (1.f + expf(-fabsf(z)));
        case SOFTPLUS: return fmaxf(z, 0.f) + log1pf(expf(-fabsf(z)));
        default: return z;
    }
}

// An activation's slope, from its own output.
__device__ inline float slope(int activation, float out) {
    switch (activation) {
        case RELU: return out > 0.f ? 1.f : out;
        case TANH: return 1.f - out * out;
        case SIGMOID: return out * (1.f - out);
        case SOFTPLUS: return -expm1f(-out);
        default: return 1.f;
    }
}

// A block takes TILE rows at a time, and LANES neighbouring threads share a row.
constexpr int LANES = THREADS / TILE;

// The losses below write a row's gradient, which may replace its outputs, and return this thread's part of
// its loss. Every thread of the block must call them; one that has no row passes a width of 0.

__device__ inline float cross_entropy(const float* logits, int width, int label, float weight,
                                      float* d_logits) {
    const int lane = threadIdx.x % LANES;
    float top = -infinity();
    for (int k = lane; k < width; k += LANES) top = fmaxf(top, logits[k]);
    top = reduce(top, LANES, 1, [](float a, float b) { return fmaxf(a, b); });

    float powers = 0.f;
    for (int k = lane; k < width; k += LANES) powers += expf(logits[k] - top);
    powers = sum(powers, LANES);

    float part = width > 0 && (label < 0 || label >= width) ? not_a_number() : 0.f;
    for (int k = lane; k < width; k += LANES) {
        const float shifted = logits[k] - top;
        if (k == label) part = weight * (logf(powers) - shifted);
        d_logits[k] = weight * (expf(shifted) / powers - (k == label ? 1.f : 0.f));
    }
    return part;
}

__device__ inline float squared_error(const float* outputs, int width, const float* targets, float weight,
                                      float* d_outputs) {
    float part = 0.f;
    for (int k = threadIdx.x % LANES; k < width; k += LANES) {
        const float error = outputs[k] - targets[k];
        part += weight * error * error;
        d_outputs[k] = weight * 2.f * error;
    }
    return part;
}

// The loss of `outputs` against row `row` of `labels` or of `targets`, whichever `kind` reads.
__device__ inline float row_loss(int kind, const int* labels, const float* targets,
                                 const float* class_weights, float scale, int row, const float* outputs,
                                 int width, float* d_outputs) {
    if (kind == SQUARED_ERROR)
        return squared_error(outputs, width, targets + (long long)row * width, scale, d_outputs);
    const int label = width > 0 ? labels[row] : 0;
    const float weight = class_weights && width > 0 ? class_weights[max(0, min(label, width - 1))] : 1.f;
    return cross_entropy(outputs, width, label, scale * weight, d_outputs);
}
