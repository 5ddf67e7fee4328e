// Gathering a batch out of an arena of samples, which may hold more than 2^31 elements.

// Copies words, so it serves labels as well as features.
KERNEL gather(const int* source, const int* rows, int width, int* out, int size) {
    const int i = element();
    if (i < size) out[i] = source[(long long)rows[i / width] * width + i % width];
}

KERNEL gather_images(const float* source, const int* rows, int pixels, int channels, float* out, int size) {
    const int i = element();
    if (i >= size) return;
    const int width = pixels * channels, within = i % width;
    out[i] = source[(long long)rows[i / width] * width + within % channels * pixels + within / channels];
}
