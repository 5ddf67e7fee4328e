// Gathering a batch out of an arena of samples, which may hold more than 2^31 elements.

// Copies words, so it serves labels as well as features.
KERNEL gather(const int* source, const int* rows, int width, int* out, int size) {
    const int i = element();
    if (i < size) out[i] = source[(long long)rows[i / width] * width + i % width];
}

// `Augmentation`, in specs.py, says what a draw means.
KERNEL gather_images(const float* source, const int* rows, const int* draws, int channels, int height, int width,
                     int shift, int mirror, float* out, int size) {
    const int i = element(), span = 2 * shift + 1;
    if (i >= size) return;
    const int column = i % width, line = i / width, plane = line / height, image = plane / channels;
    const int draw = draws[image];
    const int mirrored = mirror && draw / (span * span) % 2 ? width - 1 - column : column;
    const int y = minimum(maximum(line % height + draw / span % span - shift, 0), height - 1);
    const int x = minimum(maximum(mirrored + draw % span - shift, 0), width - 1);
    out[i] = source[(((long long)rows[image] * channels + plane % channels) * height + y) * width + x];
}
