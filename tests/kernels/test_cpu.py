"""What only the fused CPU back end has: programs, the disk cache, denormals and other vector units."""

import ctypes
import hashlib
import mmap
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tidemill_kernels
from tests.graph import test_random_graphs as random_graphs
from tests.kernels import parity, test_images, test_loops, test_products
from tidemill_kernels.cpu.backend import FusedBackend
from tidemill_kernels.cpu.native import host
from tidemill_kernels.cpu.native.programs import Program
from tidemill_kernels.loops import copying

ROOT = Path(__file__).parents[2]
fused = tidemill_kernels.load("cpu", "fused")

ACTIVATE = """
import sys, numpy as np, tidemill_kernels
x = np.array([-1, 2], np.float32)
from tidemill_kernels.loops import Formula, Loop, Output, Term
terms = Term("input", "float32", (), 0), Term(sys.argv[1], "float32", (0,))
tidemill_kernels.load().loop(Loop(Formula(terms, (Output(1),)), x.shape, (x,), (x,)))()
print(x.astype(float).round(2).tolist())
"""


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_reference_does_not_import_numba():
    script = "import sys, tidemill_kernels as k; k.load('cpu', 'reference'); print('numba' in sys.modules)"
    assert python("-c", script) == "False\n"


def test_a_step_becomes_one_program_and_keeps_its_order_around_python_calls():
    x, y = np.array([-1, 2], np.float32), np.zeros(2, np.float32)
    there, back = fused.loop(copying(x, y)), fused.loop(copying(y, x))
    assert isinstance(fused.capture([there, back]), Program)
    fused.capture([there, lambda: np.add(y, 1, out=y), back])()
    assert x.tolist() == [0, 3]


def test_float64_is_refused_rather_than_misread():
    with pytest.raises(TypeError, match="float32, not float64"):
        fused.gather(np.zeros((2, 2)), np.zeros(2, np.int32), np.zeros((2, 2)))


@pytest.mark.parametrize("width", [1, 40])
def test_a_row_outside_the_arena_comes_out_as_nan(width):
    rows = np.array([1, -1, 3, 2**31 - 1], np.int32)
    (out,) = parity.run(fused, "gather", np.ones((3, width), np.float32), rows, parity.Out(4, width))
    assert (out[0] == 1).all()
    assert np.isnan(out[1:]).all()


@pytest.mark.skipif(not (host.IS_X86 or host.IS_ARM), reason="other processors are left as they are")
def test_a_session_flushes_denormals_on_its_own_thread_until_it_ends():
    def survives():
        return (np.full(16, 2e-38, np.float32) / 8).view(np.int32).all()

    with ThreadPoolExecutor(1) as other:
        assert other.submit(survives).result()
        with pytest.raises(KeyError), fused.session():
            with fused.session():
                assert not survives()
            assert not survives()
            assert other.submit(survives).result()
            raise KeyError
    assert survives()


class Fenced(FusedBackend):
    """Ends every buffer at a page that cannot be read, so that reading past it stops the process."""

    def upload(self, array):
        pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = mmap.mmap(-1, pages + mmap.PAGESIZE)
        copy = np.frombuffer(memory, array.dtype, array.size, pages - array.nbytes).reshape(array.shape)
        copy[...] = array
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(copy.ctypes.data + copy.nbytes), mmap.PAGESIZE, 0) == 0
        )
        return copy


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_read_past_the_end_of_a_buffer(seed, monkeypatch):
    monkeypatch.setattr(parity, "GUARD", 0)
    backend = Fenced()
    shape = test_products.SHAPES[seed % len(test_products.SHAPES)]
    test_products.test_either_operand_or_the_result_may_be_transposed(
        backend, shape, ["", "ab", "b"][seed % 3]
    )
    test_products.test_a_tail_gets_the_whole_sum(backend, (50 + seed, 70, 100 - seed), "", seed % 2)
    test_loops.test_one_loop_combines_along_any_axes(backend, (5, 2, 9 + seed))
    test_images.test_a_convolution_and_its_gradients_match_the_reference(backend, seed)
    test_images.test_conv_relu_pool_and_its_gradients_match_the_reference_with_ties(backend, seed)
    test_images.test_pooling_and_its_gradients_match_the_reference_with_ties(backend, seed)


def digest_of_gradients():
    runs = [
        random_graphs.computed(seed, random_graphs.drawn(seed)[0], fused, np.float32) for seed in range(3)
    ]
    return hashlib.sha256(b"".join(output.tobytes() for run in runs for output in run)).hexdigest()


def test_another_process_gets_the_same_bits():
    script = "from tests.kernels.test_cpu import digest_of_gradients; print(digest_of_gradients())"
    assert python("-c", script).strip() == digest_of_gradients()


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, in whose folder no cache can be made, and a function that runs a kernel of it."""
    package = tmp_path / "tidemill_kernels"
    shutil.copytree(
        Path(tidemill_kernels.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "cpu" / "native" / "__pycache__").touch()  # Unlike permissions, this also stops root.
    home = str(tmp_path / "home")
    environment = {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": "", "NUMBA_DEBUG_CACHE": "1"}
    return lambda activation: python("-c", ACTIVATE, activation, cwd=tmp_path, **environment)


@pytest.mark.slow
def test_workers_that_compile_at_once_fill_the_users_cache(installed, tmp_path):
    expected = {"abs": "[1.0, 2.0]\n", "tanh": "[-0.76, 0.96]\n", "exp": "[0.37, 7.39]\n"}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(installed, 2 * list(expected)))
    entries = {entry: entry.stat().st_ino for entry in tmp_path.rglob("nest_*")}
    assert len(entries) == len(expected)
    for activation, values in expected.items():
        output = installed(activation)
        assert output.endswith(values)
        assert "data loaded" in output
        assert "data saved" not in output
    assert entries == {entry: entry.stat().st_ino for entry in tmp_path.rglob("nest_*")}


@pytest.mark.slow
def test_an_edit_in_another_file_reaches_a_cached_kernel(installed, tmp_path):
    before = installed("tanh").splitlines()[-1]
    source = tmp_path / "tidemill_kernels" / "cpu" / "codegen" / "elementary.py"
    source.write_text(source.read_text().replace("x * above", "0.5 * x * above"))
    assert installed("tanh").splitlines()[-1] != before


@pytest.mark.slow
def test_kernels_run_with_a_damaged_cache_or_none(installed, tmp_path):
    installed("abs")
    entries = [*(tmp_path / "home").rglob("*.nbc"), *(tmp_path / "home").rglob("nest_*")]
    assert len(entries) > 1
    for entry in entries:
        os.truncate(entry, 100)
    assert installed("abs").endswith("[1.0, 2.0]\n")

    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()
    assert installed("abs") == "[1.0, 2.0]\n"


@pytest.mark.slow
@pytest.mark.skipif("+avx2" not in host.FEATURES, reason="runs narrower x86 code than the machine's own")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")])
def test_the_parity_suite_passes_on_narrower_vector_units(processor, features):
    suite = [f"tests/kernels/test_{name}.py" for name in ("products", "loops", "images", "updates")]
    output = python(
        "-m", "pytest", "-q", "-k", "cpu", *suite, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features
    )
    assert " passed" in output


def test_tanh_is_right_to_a_few_roundings_and_never_passes_one():
    x = np.geomspace(1e-30, 1e30, 200_000).astype(np.float32)
    x = np.concatenate([x, -x, np.array([0, np.inf, -np.inf, np.nan], np.float32)])
    (found,) = parity.run(
        fused, "loop", parity.looping([0, ("tanh", 0)], [1], x.shape, [x], [parity.Out(len(x))])
    )
    np.testing.assert_allclose(found, np.tanh(x.astype(np.float64)), rtol=4e-7)
    assert np.nanmax(np.abs(found)) == 1
