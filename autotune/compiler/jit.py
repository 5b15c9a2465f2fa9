"""LLVM IR to machine code, and machine code into this process."""

from __future__ import annotations

import weakref
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from autotune.compiler.cpu import Cpu

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))


@cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # LLVM's code may call it, as for a 128-bit division, and a missing symbol would resolve to address 0.
    llvm.load_library_permanently("libgcc_s.so.1")
    return llvm.Target.from_triple(llvm.get_process_triple())


@cache
def _machine(cpu: Cpu) -> Any:
    return _target().create_target_machine(cpu.name, cpu.features, opt=3, reloc="pic", codemodel="small")


def optimise(text: str, cpu: Cpu, vectorise: bool = False) -> Any:
    """`vectorise` turns on O3 with LLVM's own vectorisers. Our code arrives vectorised, and needs neither."""
    machine = _machine(cpu)
    context = llvm.create_context()
    module = llvm.parse_assembly(text, context)
    # In a reference cycle the collector could free the context first, and the module then twice.
    weakref.finalize(module, lambda outliving: None, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3 if vectorise else 2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = vectorise
    with llvm.create_pass_builder(machine, options) as builder:
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        # llvmlite's close() finds an empty _dispose first, and would leak about 80 KiB a module.
        NewPassManager._dispose(passes)
        passes.detach()
    return module


def object_code(module: Any, cpu: Cpu) -> bytes:
    """Position-independent, so it serves both the JIT and a C linker."""
    return _machine(cpu).emit_object(module)


def assembly(module: Any, cpu: Cpu) -> str:
    return _machine(cpu).emit_assembly(module)


class Library:
    """Loaded object code, which is freed with this object."""

    def __init__(self, code: bytes) -> None:
        # The engine takes ownership of its target machine, so each library needs its own.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target().create_target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        found = self._engine.get_function_address(symbol)
        assert found, symbol
        return found
