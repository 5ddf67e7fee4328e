"""Generated images whose classes a small net tells apart, as arrays and as a folder of pictures."""

import numpy as np
from PIL import Image

PATTERNS = {
    "rows": lambda y, x: np.sin(y),
    "columns": lambda y, x: np.sin(x),
    "checks": lambda y, x: np.sin(x) * np.sin(y),
    "rising": lambda y, x: np.sin(x + y),
    "falling": lambda y, x: np.sin(x - y),
}
SYMMETRIC = ("rows", "columns", "checks")


def images(count, seed, classes=SYMMETRIC, size=(12, 12)):
    """(count, height, width, 3) bytes and their labels. Each class is a noisy pattern of waves, at any phase."""
    random = np.random.default_rng(seed)
    labels = np.resize(classes, count)
    grids = 1.3 * np.indices(size) + random.uniform(0, 2 * np.pi, (count, 2, 1, 1))
    waves = np.stack([PATTERNS[label](*grid) for label, grid in zip(labels, grids, strict=True)])
    pixels = 128 + 70 * waves[..., None] + random.normal(0, 20, (count, *size, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


def put(folder, count, seed, **options):
    """Write such images as PNG files, a subfolder to a class, and return their paths."""
    paths = []
    for number, (pixels, label) in enumerate(zip(*images(count, seed, **options), strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        paths.append(folder / label / f"{seed}-{number}.png")
        Image.fromarray(pixels).save(paths[-1])
    return paths
