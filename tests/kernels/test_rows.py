"""Gathering, activations, dropout and losses on every back end."""

import numpy as np
import pytest

from tests.kernels.parity import ACTIVATIONS, Out, check, exact, normal, run
from tidemill_kernels import Criterion

ROWS = np.array([8, 0, 8, 3, 5], np.int32)


def seed(number):
    return np.array([number], np.uint64)


@pytest.mark.parametrize("width", [1, 2, 16, 37])
def test_gather_takes_rows_in_the_given_order(backend, width):
    source = normal(np.random.default_rng(width), 9, width)
    np.testing.assert_array_equal(run(backend, "gather", source, ROWS, Out(5, width))[0], source[ROWS])


def test_gather_takes_labels(backend):
    labels = np.arange(-1, 8, dtype=np.int32)
    np.testing.assert_array_equal(
        run(backend, "gather", labels, ROWS, Out(5, dtype=np.int32))[0], labels[ROWS]
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_gathered_images_have_their_channels_last(backend, channels):
    images = normal(np.random.default_rng(0), 9, channels, 4, 5)
    (out,) = run(backend, "gather_images", images.reshape(9, -1), ROWS, Out(5, 4, 5, channels))
    np.testing.assert_array_equal(out, images[ROWS].transpose(0, 2, 3, 1))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_from_tiny_to_infinite_inputs(backend, activation):
    sizes = np.concatenate([np.geomspace(1e-12, 80, 500), [0, 200, 1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    arguments = ("activate", x, activation, Out(len(x)))
    np.testing.assert_allclose(run(backend, *arguments)[0], exact(*arguments)[0], rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gradient_of_an_activation_matches_the_reference(backend, activation):
    rng = np.random.default_rng(0)
    (out,) = check(backend, "activate", normal(rng, 3, 5, 7, scale=3), activation, Out(3, 5, 7))
    check(backend, "activate_backward", activation, out, normal(rng, 3, 5, 7), Out(3, 5, 7))


@pytest.mark.parametrize("rate", [0.0, 0.4, 0.9])
def test_dropout_draws_the_references_mask_and_keeps_the_mean(backend, rate):
    (out,) = check(backend, "dropout", np.ones((101, 99), np.float32), rate, seed(2**64 - 5), 3, Out(101, 99))
    assert (out == 0).mean() == pytest.approx(rate, abs=0.02)
    assert out.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("noise", "stream"), [(1, 0), (0, 1)])
def test_neighbouring_seeds_and_streams_give_unrelated_masks(backend, noise, stream):
    x = np.ones(10_000, np.float32)
    (first,) = run(backend, "dropout", x, 0.5, seed(0), 0, Out(len(x)))
    (second,) = run(backend, "dropout", x, 0.5, seed(noise), stream, Out(len(x)))
    for shift in (-1, 0, 1):
        assert (np.roll(first, shift) == second).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("rows", "width"), [(1, 2), (15, 3), (33, 26), (700, 10), (4, 300)])
@pytest.mark.parametrize("kind", ["cross_entropy", "weighted", "squared_error"])
def test_a_loss_and_its_gradient_match_the_reference(backend, rows, width, kind):
    rng = np.random.default_rng([rows, width])
    if kind == "squared_error":
        criterion, targets = Criterion(kind, scale=0.5), normal(rng, rows, width)
    else:
        class_weights = rng.uniform(0, 3, width).astype(np.float32) if kind == "weighted" else None
        criterion, targets = Criterion("cross_entropy", class_weights), rng.integers(0, width, rows, np.int32)
    check(backend, "loss", criterion, normal(rng, rows, width, scale=3), targets, Out(1), Out(rows, width))


def test_cross_entropy_is_finite_for_huge_logits(backend):
    logits, labels = np.array([[1e4, -1e4, 0], [-300, -200, -100]], np.float32), np.array([1, 2], np.int32)
    total, _ = check(backend, "loss", Criterion("cross_entropy"), logits, labels, Out(1), Out(2, 3))
    assert total[0] == 2e4


@pytest.mark.parametrize(("logit", "label"), [(np.nan, 0), (np.inf, 0), (0, -1), (0, 3)])
def test_a_broken_logit_or_label_makes_the_loss_nan(backend, logit, label):
    logits, labels = np.array([[0, 1, 2], [1, logit, 0]], np.float32), np.array([1, label], np.int32)
    total, _ = run(backend, "loss", Criterion("cross_entropy"), logits, labels, Out(1), Out(2, 3))
    assert np.isnan(total[0])
