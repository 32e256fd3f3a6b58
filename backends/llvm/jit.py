"""JIT compilation and linking: LLVM IR to object code, and object code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import llvmlite
from llvmlite import binding

from autopar.analysis.common.lock import compiler_lock
from autopar.backends.llvm.builder import AS_WRITTEN, GLUE

# Functions that LLVM calls for arithmetic that has no instruction.
_HELPERS = (
    *("__divti3", "__udivti3", "__modti3", "__umodti3", "__powisf2", "__powidf2"),
    *("__floattisf", "__floattidf", "__floatuntisf", "__floatuntidf"),
    *("__fixsfti", "__fixdfti", "__fixunssfti", "__fixunsdfti"),
    *("__extendhfsf2", "__truncsfhf2", "__truncdfhf2"),
)

_library_numbers = itertools.count()
_provided: dict[str, int] = {}


class LinkError(RuntimeError):
    """Object code is malformed, needs a symbol that nothing defines, or lacks a wanted one."""


def host_signature() -> str:
    """Everything besides the IR that object code depends on."""
    return " ".join((*_host(), f"llvmlite-{llvmlite.__version__}"))


def processor_name() -> str:
    return _host()[1]


def compile_object(ir_text: str, *, optimise: bool = True) -> bytes:
    with _prepared(ir_text, optimise) as module:
        return bytes(_machine(optimise).emit_object(module))


def optimised_text(ir_text: str) -> str:
    with _prepared(ir_text, True) as module:
        return str(module)


def portable_text(ir_text: str) -> str:
    """IR optimised for this machine, which fixes how sums are grouped, but with no target set."""
    lines = optimised_text(ir_text).splitlines()
    return "\n".join(line for line in lines if not line.startswith("target "))


def compile_portable(text: str) -> bytes:
    with _prepared(text, False) as module:
        return bytes(_machine(True).emit_object(module))


def assembly(ir_text: str) -> str:
    with _prepared(ir_text, True) as module:
        return str(_machine(True).emit_assembly(module))


def provide(symbols: Mapping[str, int]) -> None:
    """Lets code that is loaded later refer to these addresses by name."""
    with compiler_lock:
        _provided.update(symbols)


def load(object_code: bytes, *names: str) -> tuple[int, ...]:
    """Links the code for good, in a namespace of its own, and returns the addresses of `names`.

    The process's own symbols include CPython's however it was linked: extension modules need that.
    """
    builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    with compiler_lock:
        for name, address in (_helpers() | _provided).items():
            if name.encode() in object_code:
                builder.import_symbol(name, address)
        try:
            library = builder.link(_linker(), f"autopar{next(_library_numbers)}")
        except RuntimeError as error:
            raise LinkError(str(error)) from None
        library.detach()  # or collecting it would unload the code
    return tuple(library[name] for name in names)


@contextmanager
def _prepared(ir_text: str, optimise: bool) -> Iterator[binding.ModuleRef]:
    with compiler_lock:
        machine = _machine(optimise)
        # The parser takes default alignments from the layout, so that has to be in the text.
        with machine.target_data as layout:
            header = f'target triple = "{machine.triple}" target datalayout = "{layout}" '
        with (
            binding.create_context() as context,
            binding.parse_assembly(header + ir_text, context) as module,
        ):
            module.verify()
            if optimise:
                _optimise(module, machine, is_as_written=AS_WRITTEN in ir_text)
            yield module


def _optimise(
    module: binding.ModuleRef, machine: binding.TargetMachine, *, is_as_written: bool
) -> None:
    with binding.create_pipeline_tuning_options(speed_level=3) as tuning:
        tuning.loop_vectorization = True
        tuning.slp_vectorization = True
        for function in module.functions:
            is_glue = any(GLUE.encode() in attributes for attributes in function.attributes)
            if is_glue or (is_as_written and not function.is_declaration):
                _tidy(function, machine, tuning)
            if is_glue:  # later passes skip it, and it gets the quick instruction selector
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        if not is_as_written:
            with (
                binding.create_pass_builder(machine, tuning) as builder,
                builder.getModulePassManager() as passes,
            ):
                passes.run(module, builder)


def _tidy(
    function: binding.ValueRef,
    machine: binding.TargetMachine,
    tuning: binding.PipelineTuningOptions,
) -> None:
    """Puts variables in registers, and drops needless jumps and unused values."""
    with (
        binding.create_pass_builder(machine, tuning) as builder,
        binding.create_new_function_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(function, builder)


@functools.cache
def _host() -> tuple[str, str, str]:
    with compiler_lock:
        features = binding.get_host_cpu_features().flatten()
        return binding.get_process_triple(), binding.get_host_cpu_name(), features


@functools.cache
def _machine(optimise: bool) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, cpu, features = _host()
    return binding.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=3 if optimise else 0, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> binding.LLJIT:
    # Unlike the older linker, JITLink keeps an object's sections together, as the small code
    # model requires.
    return binding.create_lljit_compiler(_machine(True), use_jit_link=True)


@functools.cache
def _helpers() -> dict[str, int]:
    """The addresses of the compiler's arithmetic helpers.

    On Linux they are in a library that is loaded privately; macOS has them in libSystem.
    """
    try:
        library = ctypes.CDLL("libgcc_s.so.1")
    except OSError:
        return {}
    found = (name for name in _HELPERS if hasattr(library, name))
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in found}
