"""From a generator of code to a function in memory, behind a cache on disk.

An entry is named after a digest of the generator's arguments, the kernels' sources, LLVM's version and the
processor, so it can't be stale or foreign. It appears by a rename, so workers may fill the cache at once, and
it carries its checksum, so a damaged one is compiled again.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding

from tidemill_kernels.cpu.codegen.builder import Code
from tidemill_kernels.cpu.native import host
from tidemill_kernels.cpu.native.compiler import digest
from tidemill_kernels.cpu.native.programs import Program, instruction
from tidemill_kernels.cpu.native.routines import Routine, cache_folder


def generated(write: Callable[..., None]) -> Callable[..., Callable[..., Program]]:
    """Mark a function that writes a `Code`, given plain data that says which variant.

    `marked(*variant)(*words)` is then the program that runs that variant. An array stands for its address.
    """

    @wraps(write)
    @cache
    def variant(*data: Hashable) -> Callable[..., Program]:
        key = repr((write.__qualname__, data, digest(), binding.llvm_version_info))
        name = f"{write.__name__.strip('_')}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        return partial(_bind, Routine(name, partial(_address, name, lambda code: write(code, *data))))

    return variant


def _bind(routine: Routine, *words: Any) -> Program:
    table = np.array([word if isinstance(word, int) else word.ctypes.data for word in words], np.int64)
    return instruction(routine, [table.ctypes.data], (table, *words))


def _address(name: str, write: Callable[[Code], None]) -> int:
    engine, _ = _llvm()
    if not engine.get_function_address(name):
        path = cache_folder() / name
        engine.add_object_file(
            binding.ObjectFileRef.from_data(_read(path) or _keep(path, _compile(name, write)))
        )
        engine.finalize_object()
    return int(engine.get_function_address(name))


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[32:]).digest() == entry[:32]:
            return entry[32:]
    return None


def _keep(path: Path, machine_code: bytes) -> bytes:
    # A folder that can't be written, or a full disk, is no reason not to train.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(hashlib.sha256(machine_code).digest() + machine_code)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    return machine_code


def _compile(name: str, write: Callable[[Code], None]) -> bytes:
    write(code := Code(name))
    code.builder.ret_void()
    module, (_, machine) = binding.parse_assembly(str(code.module)), _llvm()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The generators have chosen the vectors and the unrolling.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@cache
def _llvm() -> tuple[Any, Any]:
    """The engine that holds all loaded code, and the machine to compile for."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    machine = partial(
        binding.Target.from_triple(binding.get_process_triple()).create_target_machine,
        cpu=host.PROCESSOR,
        features=host.FEATURES,
        reloc="static" if host.IS_X86 else "default",
        codemodel="jitdefault",
        jit=True,
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine()), machine()
