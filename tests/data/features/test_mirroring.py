"""Mirroring is taken for safe only where the images show it."""

import gzip

import numpy as np
import pytest

from tests import pictures
from tests.project import outside
from tidemill.data.features.mirroring import is_safe_to_mirror


def is_safe(images, labels):
    scaled = (images - images.mean()) / images.std()
    return is_safe_to_mirror(scaled.astype(np.float32).transpose(0, 3, 1, 2), labels)


def letters(count, either_way):
    """A b and a d, anywhere in the image, so that their means tell nothing."""
    random, images, labels = np.random.default_rng(0), np.zeros((count, 24, 40, 1)), np.arange(count) % 2
    b = np.ones((9, 5, 1))
    b[:4, 1:] = b[5:8, 1:4] = 0
    for image, way in zip(images, random.integers(2, size=count) if either_way else labels, strict=True):
        image[:9, :5] = b[:, ::-1] if way else b
        image[...] = np.roll(image, random.integers((15, 35)), (0, 1))
    return images + random.normal(0, 0.1, images.shape), labels


@pytest.mark.parametrize("seed", range(3))
def test_classes_without_a_direction_are_safe(seed):
    assert is_safe(*pictures.images(300, seed, size=(17, 20)))


def test_one_class_with_a_direction_among_many_is_enough():
    images, labels = pictures.images(800, 0, classes=[*pictures.SYMMETRIC * 5, "rising"], size=(16, 16))
    assert not is_safe(images, labels)
    assert is_safe(images[labels != "rising"], labels[labels != "rising"])


def test_letters_are_not_safe_wherever_they_stand():
    assert not is_safe(*letters(300, either_way=False))
    assert is_safe(*letters(300, either_way=True))


def test_too_few_images_show_nothing():
    images, labels = pictures.images(300, 0, size=(16, 16))
    assert not is_safe(images[:90], labels[:90])
    assert not is_safe(images, np.arange(300) // 10)


def test_fashion_mnists_shoes_all_point_one_way():
    def read(name, header):
        path = outside(f"/usr/share/datasets/fashion-mnist/t10k-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    assert not is_safe(read("images-idx3", 16).reshape(-1, 28, 28, 1)[:1000], read("labels-idx1", 8)[:1000])
