// The whole gradient of a narrow dense net in two launches, where cuBLAS would need six for each layer.
//
// A block keeps every layer's outputs for TILE rows in shared memory, side by side, and on the way back
// replaces them with their gradients. It writes its rows' share of the gradient to a row of `shares`: each
// layer's weight and then its bias, and the loss last. `finish_chain` adds the rows up.

struct Link {
    const float* weight;
    const float* bias;  // may be null, and then so is `d_bias`
    float* d_weight;
    float* d_bias;
    int inputs, outputs, activation;
    int offset;  // in a row of `shares`
};

struct Chain {
    Link links[CHAIN_LINKS];
};

// An odd length spreads a column over all the banks of shared memory.
typedef float Tile[TILE][CHAIN_WIDTH | 1];

// In these three, the link's inputs start at column `at` of the tile and its outputs follow them.

__device__ inline void link_forward(const Link& link, Tile& tile, int at, int count) {
    for (int i = threadIdx.x; i < count * link.outputs; i += THREADS) {
        const int row = i / link.outputs, output = i % link.outputs;
        float z = 0.f;
        for (int k = 0; k < link.inputs; ++k) z += tile[row][at + k] * link.weight[k * link.outputs + output];
        if (link.bias) z += link.bias[output];
        tile[row][at + link.inputs + output] = activated(link.activation, z);
    }
}

// The bias is taken as the weight of one more input, which is always 1.
__device__ inline void link_share(const Link& link, Tile& tile, int at, int count, bool adding, float* share) {
    for (int i = threadIdx.x; i < (link.inputs + 1) * link.outputs; i += THREADS) {
        const int input = i / link.outputs, output = at + link.inputs + i % link.outputs;
        float total = 0.f;
        for (int row = 0; row < count; ++row)
            total += (input < link.inputs ? tile[row][at + input] : 1.f) * tile[row][output];
        share[link.offset + i] = adding ? share[link.offset + i] + total : total;
    }
}

// Replace the inputs with their gradient from before `activation`, the one that made them.
__device__ inline void link_backward(const Link& link, Tile& tile, int at, int count, int activation) {
    for (int i = threadIdx.x; i < count * link.inputs; i += THREADS) {
        const int row = i / link.inputs, input = i % link.inputs;
        float total = 0.f;
        for (int k = 0; k < link.outputs; ++k)
            total += tile[row][at + link.inputs + k] * link.weight[input * link.outputs + k];
        tile[row][at + input] = total * slope(activation, tile[row][at + input]);
    }
}

// The last link has no activation. `x_rows` and `d_x` may be null.
KERNEL run_chain(int kind, const int* labels, const float* targets, const float* class_weights, float scale,
                 Chain chain, int links, const float* x, const int* x_rows, const int* rows, int row_count,
                 float* shares, int share_size, float* d_x) {
    __shared__ Tile tile;
    const int thread = threadIdx.x, features = chain.links[0].inputs, start = blockIdx.x * TILE;
    float* share = shares + blockIdx.x * share_size;
    float part = 0.f;

    for (int first = start; first < row_count; first += gridDim.x * TILE) {
        const int count = min(TILE, row_count - first);
        for (int i = thread; i < count * features; i += THREADS) {
            const int row = first + i / features;
            tile[i / features][i % features] = x[(long long)(x_rows ? x_rows[row] : row) * features + i % features];
        }
        __syncthreads();

        int at = 0;
        for (int l = 0; l < links; ++l) {
            const Link link = chain.links[l];
            link_forward(link, tile, at, count);
            at += link.inputs;
            __syncthreads();
        }

        const int row = thread / LANES;
        float* outputs = &tile[row][at];
        part += row_loss(kind, labels, targets, class_weights, scale, rows[first + min(row, count - 1)], outputs,
                         row < count ? chain.links[links - 1].outputs : 0, outputs);
        __syncthreads();

        for (int l = links - 1; l >= 0; --l) {
            const Link link = chain.links[l];
            at -= link.inputs;
            link_share(link, tile, at, count, first != start, share);
            __syncthreads();
            if (l > 0 || d_x) link_backward(link, tile, at, count, l > 0 ? chain.links[l - 1].activation : IDENTITY);
            __syncthreads();
        }

        if (d_x)
            for (int i = thread; i < count * features; i += THREADS)
                d_x[first * features + i] = tile[i / features][i % features];
        __syncthreads();
    }

    const float total = sum(part, THREADS);
    if (thread == 0) share[share_size - 1] = total;
}

KERNEL finish_chain(Chain chain, int links, const float* shares, int share_count, float* total, int share_size) {
    const int i = element();
    if (i >= share_size) return;
    float value = 0.f;
    for (int share = 0; share < share_count; ++share) value += shares[share * share_size + i];

    if (i == share_size - 1) *total = value;
    for (int l = 0; l < links; ++l) {
        const Link link = chain.links[l];
        const int within = i - link.offset, weights = link.inputs * link.outputs;
        if (within < 0 || within >= weights + link.outputs) continue;
        if (within < weights) link.d_weight[within] = value;
        else if (link.d_bias) link.d_bias[within - weights] = value;
    }
}
