"""The CUDA sources compile for real GPUs. NVRTC needs none to be present."""

import re
from importlib.resources import files

import pytest

from tidemill_kernels.cuda.launches import OPTIONS, source

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")


def compiled(architecture):
    """The PTX, the machine code and the compiler's remarks. CuPy adds -ftz to every compilation."""
    _, program = nvrtc.nvrtcCreateProgram(source().encode(), b"tidemill.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, "-ftz=true", f"-arch={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)

    def fetch(part):
        _, size = getattr(nvrtc, f"nvrtcGet{part}Size")(program)
        text = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        return text

    remarks = fetch("ProgramLog").decode().strip("\0 \n")
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, remarks
    return fetch("PTX").decode(), fetch("CUBIN"), remarks


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_every_kernel_compiles_without_a_warning_or_an_atomic(architecture):
    ptx, machine_code, remarks = compiled(architecture)

    texts = [path.read_text("utf-8") for path in files("tidemill_kernels.cuda").joinpath("sources").iterdir()]
    declared = {name for text in texts for name in re.findall(r"^KERNEL (\w+)", text, re.MULTILINE)}
    assert set(re.findall(r"\.entry (\w+)", ptx)) == declared
    assert machine_code.startswith(b"\x7fELF")
    assert remarks == ""
    assert not re.search(r"\b(atom|red)\.", ptx)
