"""LLVM IR to machine code, and machine code into this process."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from autotune import forks, system
from autotune.codegen.cpu import Cpu

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

# llvmlite's loader reserves no memory for the addresses of the library functions that ELF code calls, and
# aborts when it needs some. It does reserve memory for this section, which it then never loads.
_ROOM_FOR_ADDRESSES = """
@room = private global [1024 x i8] zeroinitializer, section ".bss.room"
@llvm.compiler.used = appending global [1 x ptr] [ptr @room], section "llvm.metadata"
"""

# llvmlite holds this lock during each call, and a child forked meanwhile would wait for it for ever.
forks.wait_for(llvm.ffi.lib._lock._lock)


@cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for library in system.runtime_libraries():
        with suppress(RuntimeError):
            llvm.load_library_permanently(library)
    triple = llvm.get_process_triple()
    # On Windows too, LLVM's loader is at home only with ELF.
    return llvm.Target.from_triple(f"{triple}-elf" if "windows" in triple else triple)


@cache
def _machine(cpu: Cpu, level: int = 3) -> Any:
    return _target().create_target_machine(cpu.name, cpu.features, opt=level, reloc="pic", codemodel="small")


def _parsed(text: str, cpu: Cpu) -> Any:
    machine, context = _machine(cpu), llvm.create_context()
    module = llvm.parse_assembly(text, context)
    # In a reference cycle the collector could free the context first, and the module then twice.
    weakref.finalize(module, lambda outliving: None, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


def optimise(text: str, cpu: Cpu, vectorise: bool = False) -> Any:
    """`vectorise` turns on O3 with LLVM's own vectorisers. Our code arrives vectorised, and needs neither."""
    options = llvm.create_pipeline_tuning_options(speed_level=3 if vectorise else 2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = vectorise
    with llvm.create_pass_builder(_machine(cpu), options) as builder:
        return _after(builder.getModulePassManager(), builder, _parsed(text, cpu))


def tidy(text: str, cpu: Cpu) -> Any:
    """Only puts variables in registers. That is enough for code that waits for memory, and takes a tenth."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    with llvm.create_pass_builder(_machine(cpu), llvm.create_pipeline_tuning_options()) as builder:
        return _after(passes, builder, _parsed(text, cpu))


def _after(passes: Any, builder: Any, module: Any) -> Any:
    passes.run(module, builder)
    # llvmlite's close() finds an empty _dispose first, and would leak about 80 KiB a module.
    NewPassManager._dispose(passes)
    passes.detach()
    return module


def object_code(module: Any, cpu: Cpu, level: int = 3) -> bytes:
    """Position-independent, so it serves both the JIT and a C linker. Level 0 takes a third of the time."""
    if "apple" not in module.triple:
        module = module.clone()
        module.link_in(llvm.parse_assembly(_ROOM_FOR_ADDRESSES, module._context))
    return _machine(cpu, level).emit_object(module)


def assembly(module: Any, cpu: Cpu) -> str:
    return _machine(cpu).emit_assembly(module)


def define_symbols(addresses: Mapping[str, int]) -> None:
    """For code that is loaded from now on."""
    for name, address in addresses.items():
        llvm.add_symbol(name, address)


class Library:
    """Loaded object code, which is freed with this object."""

    def __init__(self, code: bytes) -> None:
        # The engine takes ownership of its target machine, so each library needs its own.
        machine = _target().create_target_machine(codemodel="small")
        # llvmlite's memory manager keeps code and constants together. LLVM's can map them over 2 GiB apart,
        # and then aborts the process.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        found = self._engine.get_function_address(symbol)
        assert found, symbol
        return found
