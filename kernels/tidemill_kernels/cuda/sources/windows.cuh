// A window that slides over NHWC images: the pixels under a position, and the positions over a pixel.
//
// Kernels that go backwards have one thread for each pixel, which collects from the positions over it.
// Scattering from the positions instead would need atomics.

struct Slide {
    int height, width, channels;  // of the images
    int down, across;             // of the result
    int size_y, size_x, stride_y, stride_x, padding_y, padding_x;
};

struct Place {
    int image, y, x, channel;
};

__device__ inline Place locate(int index, int height, int width, int channels) {
    const int pixel = index / channels, line = pixel / width;
    return {line / height, line % height, pixel % width, index % channels};
}

// The index in the images of one cell of the window at `position`, or -1 in the padding.
__device__ inline int under(const Slide& s, Place position, int cell) {
    const int y = position.y * s.stride_y - s.padding_y + cell / s.size_x;
    const int x = position.x * s.stride_x - s.padding_x + cell % s.size_x;
    if (y < 0 || y >= s.height || x < 0 || x >= s.width) return -1;
    return ((position.image * s.height + y) * s.width + x) * s.channels + position.channel;
}

// The sum of `share(position, cell, channel)` over the windows that cover element `index` of the images.
// Positions are counted through the whole batch, and cells in reading order.
template <typename Share>
__device__ float collect(const Slide& s, int index, Share share) {
    const Place pixel = locate(index, s.height, s.width, s.channels);
    const int y = pixel.y + s.padding_y, x = pixel.x + s.padding_x;
    float total = 0.f;
    for (int i = min(y / s.stride_y, s.down - 1); i >= 0 && y - i * s.stride_y < s.size_y; --i)
        for (int j = min(x / s.stride_x, s.across - 1); j >= 0 && x - j * s.stride_x < s.size_x; --j)
            total += share((pixel.image * s.down + i) * s.across + j,
                           (y - i * s.stride_y) * s.size_x + x - j * s.stride_x, pixel.channel);
    return total;
}
