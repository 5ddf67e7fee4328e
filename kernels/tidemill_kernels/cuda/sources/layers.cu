// What surrounds a layer's matrix products: bias, activation, dropout and loss.

// `bias` may be null, and `out` may be `x`.
KERNEL bias_activate(const float* x, const float* bias, int width, int activation, float* out, int size) {
    const int i = element();
    if (i < size) out[i] = activated(activation, bias ? x[i] + bias[i % width] : x[i]);
}

KERNEL activate_backward(int activation, const float* out, const float* d_out, float* d_x, int size) {
    const int i = element();
    if (i < size) d_x[i] = d_out[i] * slope(activation, out[i]);
}

// Sum each slab of `slab` rows of `terms` into one row of `sums`. A block takes COLUMNS columns of one slab.
// Given `d_z`, the terms are first multiplied by the activation's slope at `out`, and stored there.
KERNEL sum_slabs(const float* terms, int activation, const float* out, float* d_z, int rows, int width,
                 int slab, float* sums) {
    constexpr int DEPTH = THREADS / COLUMNS;
    const int thread = threadIdx.x, block = blockIdx.x, strips = (width + COLUMNS - 1) / COLUMNS;
    const int column = block % strips * COLUMNS + thread % COLUMNS, first = block / strips * slab;
    const int count = column < width ? min(slab, rows - first) : 0;
    float total = 0.f;
    for (int row = thread / COLUMNS; row < count; row += DEPTH) {
        const int i = (first + row) * width + column;
        float term = terms[i];
        if (d_z) d_z[i] = term *= slope(activation, out[i]);
        total += term;
    }
    total = sum(total, DEPTH, COLUMNS);
    if (thread < COLUMNS && column < width) sums[block / strips * width + column] = total;
}

// The mask is SplitMix64 of a counter, as in `reference/dropout.py`.
KERNEL dropout(const float* x, const uint64* noise, uint64 first_counter, uint64 threshold, float scale,
               float* out, int size) {
    const int i = element();
    if (i >= size) return;
    uint64 bits = (first_counter + i) * 0x9E3779B97F4A7C15ull + *noise;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    out[i] = x[i] * ((bits >> 32) >= threshold ? scale : 0.f);
}

// Each block writes the loss of its TILE rows to `totals`.
KERNEL loss(int kind, const int* labels, const float* targets, const float* class_weights, float scale,
            const float* outputs, int rows, int width, float* totals, float* d_outputs) {
    const int wanted = blockIdx.x * TILE + threadIdx.x / LANES, row = min(wanted, rows - 1);
    const float part = row_loss(kind, labels, targets, class_weights, scale, row, outputs + row * width,
                                wanted < rows ? width : 0, d_outputs + row * width);
    const float total = sum(part, THREADS);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
