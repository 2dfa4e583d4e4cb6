"""From LLVM IR text to machine code in this process."""

import ctypes
from collections.abc import Mapping
from functools import cache
from itertools import count
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from gridwarp.backends.cache import cached_binary
from gridwarp.backends.cpu.target import Target

_library_numbers = count()


def compile_object(source: str, target: Target) -> bytes:
    machine = _machine(target)
    module = llvm.parse_assembly(source)
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    # The renderer has vectorised, shared and hoisted, so the full pipeline would only cost time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def link(
    source: str, target: Target, exports: list[str], imports: Mapping[str, int] | None = None
) -> list[int]:
    """Compile or fetch a module, load it for good, and return its exported addresses."""
    identity = (repr(target), llvmlite.__version__, str(llvm.llvm_version_info))
    code = cached_binary(source, identity, lambda: compile_object(source, target))
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    library = builder.link(_engine(), f"gridwarp{next(_library_numbers)}")
    addresses = [library[name] for name in exports]
    # Workers may still run this code while the interpreter shuts down, so it is never unloaded.
    library.detach()
    return addresses


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section alone, and aborts if two land over 2 GiB apart.
    engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # It owns the code, so it stays too.
    return engine
