"""The sizes at which a GPU kernel takes another path, and the arguments that it refuses."""

from dataclasses import replace

import numpy as np
import pytest

from tests.kernels.cuda.backends import LOADERS
from tests.kernels.parity import Out, assert_close, check, coarse, exact, normal, run, stored
from tests.kernels.test_images import check_gradients
from tidemill_kernels import DeviceError, Rule, Stencil, Vectors
from tidemill_kernels.cuda import convolution
from tidemill_kernels.cuda.launches import THREADS
from tidemill_kernels.loops import copying
from tidemill_kernels.reference.updates import step_numbers


@pytest.mark.parametrize("precision", convolution.BITS)
@pytest.mark.parametrize("tile", convolution.TILES)
@pytest.mark.parametrize("loader", LOADERS)
def test_every_tile_convolves_at_every_precision(monkeypatch, loader, tile, precision):
    """No precision has to round these values."""
    monkeypatch.setattr(convolution, "TILES", (tile,))
    gpu, rng, window = (
        LOADERS[loader]("fused", precision),
        np.random.default_rng(0),
        Stencil((3, 2), (1, 2), (1, 0)),
    )
    x, weight, shape = coarse(rng, 5, 9, 7, 12), coarse(rng, 3, 2, 12, 70), (5, 9, 3, 70)
    check(gpu, "conv", x, weight, window, stored(*shape))
    check_gradients(gpu, x, weight, window, None, coarse(rng, *shape))


@pytest.mark.parametrize(("precision", "bits"), [("tf32", 11), ("bfloat16", 8)])
@pytest.mark.parametrize("loader", LOADERS)
def test_a_lower_precision_rounds_the_inputs_of_products_and_no_more(loader, precision, bits):
    gpu, rng = LOADERS[loader]("fused", precision), np.random.default_rng(0)
    for arguments in (
        ("matmul", normal(rng, 131, 90).T, normal(rng, 131, 77), Out(90, 77)),
        ("matmul", normal(rng, 3, 50, 70), normal(rng, 3, 70, 60), Out(3, 50, 60)),
        ("conv", normal(rng, 2, 6, 6, 8), normal(rng, 3, 3, 8, 8), Stencil((3, 3)), stored(2, 4, 4, 8)),
    ):
        (found,), (expected,) = run(gpu, *arguments), exact(*arguments)
        assert np.linalg.norm(found - expected) < 2**-bits * np.linalg.norm(expected)


def test_rows_are_added_without_rounding_between_and_nan_is_not_lost(gpu):
    values, out = gpu.upload(np.float32([[1e3], [1e-6], [-1e3], [7]])), gpu.empty((3, 1))
    adding = gpu.add_rows(values, gpu.upload(np.int32([0, 0, 0, 2])), out)
    adding()
    np.testing.assert_allclose(gpu.download(out), [[1e-6], [0], [7]], rtol=1e-6)
    values[3:].fill(np.nan)
    adding()
    assert np.isnan(gpu.download(out)[2])
    values.fill(3e37)
    adding()
    assert_close([gpu.download(out)], [np.float32([[9e37], [0], [3e37]])])


def test_loops_share_a_launch_only_while_each_block_keeps_to_its_rows(gpu):
    start = normal(np.random.default_rng(0), 40, 40)
    x, (same, flipped, turned), total = gpu.upload(start), gpu.empty((3, 40, 40)), gpu.empty((40,))
    loops = [copying(x, same), copying(same[:, ::-1], flipped), copying(flipped.T, turned)]
    loops += [replace(copying(turned, total), shape=(40, 40)), copying(total, x)]
    call = gpu.sequence(list(map(gpu.loop, loops)))
    call()
    np.testing.assert_allclose(gpu.download(x), np.broadcast_to(start.sum(1), (40, 40)), atol=1e-5)
    assert len(call.launches) == 4


def test_the_norm_of_a_long_gradient_covers_all_of_it(gpu):
    gradient = np.zeros(THREADS**2 + 3, np.float32)
    gradient[[0, -1]] = 30, 40
    weights = gpu.upload(np.zeros_like(gradient))
    summed = gpu.upload(gradient)
    rule = Rule("sgd", clip_norm=1.0)
    gpu.update(rule, np.array(step_numbers(rule, 1, 1.0, 0)), summed, [Vectors(weights, [], summed, 0)])()
    np.testing.assert_allclose(gpu.download(weights), gradient / -50, rtol=1e-5)


def test_an_array_that_a_kernel_would_misread_is_refused(gpu):
    good = gpu.empty((4, 4))
    for bad in (gpu.empty((4, 4), np.float64), gpu.empty((4, 8))[:, ::2], np.zeros((4, 4), np.float32)):
        with pytest.raises(TypeError, match="max_pool's x must be a contiguous float32 array on the GPU"):
            gpu.launches.over("max_pool", bad, None, good)
        with pytest.raises(TypeError, match="cuBLAS can't read"):
            gpu.products.bind(bad, good, gpu.empty((4, 4)))()


def test_a_product_of_the_wrong_shapes_is_refused(gpu):
    with pytest.raises(ValueError, match=r"\(2, 3\) @ \(4, 2\) does not give \(2, 2\)"):
        gpu.products.bind(gpu.empty((2, 3)), gpu.empty((4, 2)), gpu.empty((2, 2)))


def test_a_batch_too_large_to_index_is_refused(gpu):
    with pytest.raises(DeviceError, match=r"2,147,483,648 values.*batch_size"):
        gpu.launches.blocks("gather", 1, None, None, 1, None, 2**31)
