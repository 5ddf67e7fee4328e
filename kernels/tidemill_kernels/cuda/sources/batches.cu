// Gathering a batch out of an arena of samples, which may hold more than 2^31 elements.

// Copies words, so it serves labels as well as features.
KERNEL gather(const int* source, const int* rows, int width, int* out, int size) {
    const int i = element();
    if (i < size) out[i] = source[(long long)rows[i / width] * width + i % width];
}
