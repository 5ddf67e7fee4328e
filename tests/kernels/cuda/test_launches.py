"""The sizes at which a GPU kernel takes another path, and the arguments that it refuses."""

from dataclasses import replace

import numpy as np
import pytest

from tests.kernels.parity import check, normal, stored
from tests.kernels.test_images import check_gradients
from tidemill_kernels import DeviceError, Rule, Stencil, Vectors
from tidemill_kernels.cuda import images
from tidemill_kernels.cuda.launches import THREADS
from tidemill_kernels.loops import copying


@pytest.mark.parametrize("floats", [1, 1000])
def test_a_convolution_too_large_for_its_patches_goes_in_parts(gpu, monkeypatch, floats):
    monkeypatch.setattr(images, "PATCH_FLOATS", floats)
    rng, window = np.random.default_rng(0), Stencil((3, 3), padding=(1, 0))
    x, weight, shape = normal(rng, 5, 6, 6, 2), normal(rng, 3, 3, 2, 4), (5, 6, 4, 4)
    check(gpu, "conv", x, weight, window, stored(*shape))
    check_gradients(gpu, x, weight, window, None, normal(rng, *shape))


def test_loops_share_a_launch_only_while_each_block_keeps_to_its_rows(gpu):
    start = normal(np.random.default_rng(0), 40, 40)
    x, (same, flipped, turned), total = gpu.upload(start), gpu.empty((3, 40, 40)), gpu.empty((40,))
    loops = [copying(x, same), copying(same[:, ::-1], flipped), copying(flipped.T, turned)]
    loops += [replace(copying(turned, total), shape=(40, 40)), copying(total, x)]
    call = gpu.sequence(list(map(gpu.loop, loops)))
    call()
    np.testing.assert_allclose(gpu.download(x), np.broadcast_to(start.sum(1), (40, 40)), atol=1e-5)
    assert len(call._calls) == 4


def test_the_norm_of_a_long_gradient_covers_all_of_it(gpu):
    gradient = np.zeros(THREADS**2 + 3, np.float32)
    gradient[[0, -1]] = 30, 40
    weights = gpu.upload(np.zeros_like(gradient))
    summed = gpu.upload(gradient)
    gpu.update(Rule("sgd", clip_norm=1.0), Vectors(weights, [], summed, 0, summed), 1, 1.0, 0)
    np.testing.assert_allclose(gpu.download(weights), gradient / -50, rtol=1e-5)


def test_an_array_that_a_kernel_would_misread_is_refused(gpu):
    good = gpu.empty((4, 4))
    for bad in (gpu.empty((4, 4), np.float64), gpu.empty((4, 8))[:, ::2], np.zeros((4, 4), np.float32)):
        with pytest.raises(TypeError, match="max_pool's x must be a contiguous float32 array on the GPU"):
            gpu.launches.over("max_pool", bad, None, good)
        with pytest.raises(TypeError, match="must be a contiguous float32 array on the GPU"):
            gpu.products.bind(bad, good, gpu.empty((4, 4)))()


def test_a_product_of_the_wrong_shapes_is_refused(gpu):
    with pytest.raises(ValueError, match=r"\(2, 3\) @ \(4, 2\) does not give \(2, 2\)"):
        gpu.products.bind(gpu.empty((2, 3)), gpu.empty((4, 2)), gpu.empty((2, 2)))


def test_a_batch_too_large_to_index_is_refused(gpu):
    with pytest.raises(DeviceError, match=r"2,147,483,648 values.*batch_size"):
        gpu.launches.blocks("gather", 1, None, None, 1, None, 2**31)
