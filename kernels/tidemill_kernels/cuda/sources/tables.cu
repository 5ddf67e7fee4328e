// Chosen rows of a table. `reference/tables.py` says what codes and marks are.

KERNEL lookup(const float* table, int rows, int width, const int* codes, float* out, int size) {
    const int i = element();
    if (i >= size) return;
    const int code = codes[i / width];
    out[i] = 0 <= code && code < rows ? table[code * width + i % width] : not_a_number();
}

// A thread has one column of the rows that its owner has, and adds to them in the order of the codes.
KERNEL add_rows(int owners, const float* values, const int* codes, int count, float* out, int rows, int width) {
    const int owner = element() / width, column = element() % width;
    for (int i = 0; owner < owners && i < count; i++) {
        const int code = codes[i];
        if ((code & (owners - 1)) == owner && 0 <= code && code < rows)
            out[code * width + column] += values[i * width + column];
    }
}

// For each place, the first that has its mark, or -1 for an empty one. `firsts` is all -1 before and after.
KERNEL find_firsts(int owners, const float* marks, int count, int* firsts, int rows, int* targets) {
    const int owner = element();
    if (owner >= owners) return;
    for (int i = 0; i < count; i++) {
        const int mark = (int)marks[i];
        if ((mark & (owners - 1)) != owner) continue;
        const bool marked = 0 < mark && mark <= rows;
        if (marked && firsts[mark] < 0) firsts[mark] = i;
        targets[i] = marked ? firsts[mark] : -1;
    }
    for (int i = 0; i < count; i++) {
        const int mark = (int)marks[i];
        if ((mark & (owners - 1)) == owner && targets[i] == i) firsts[mark] = -1;
    }
}

KERNEL merge_rows(int owners, const int* targets, float* marks, float* values, int count, int width) {
    const int owner = element() / width, column = element() % width;
    for (int i = 0; owner < owners && i < count; i++) {
        const int target = targets[i];
        if ((target & (owners - 1)) != owner || target == i) continue;
        if (target >= 0) values[target * width + column] += values[i * width + column];
        values[i * width + column] = 0.f;
        if (column == 0) marks[i] = 0.f;
    }
}

KERNEL take_rows(const float* table, int width, const float* marks, float* out, int size) {
    const int i = element();
    if (i >= size) return;
    const int mark = (int)marks[i / width];
    out[i] = mark > 0 ? table[(mark - 1) * width + i % width] : 0.f;
}

KERNEL put_rows(float* table, int width, const float* marks, const float* values, int size) {
    const int i = element();
    if (i >= size) return;
    const int mark = (int)marks[i / width];
    if (mark > 0) table[(mark - 1) * width + i % width] = values[i];
}
