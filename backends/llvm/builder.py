"""LLVM IR builder: writes text, with operators for arithmetic and `with` for control flow."""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from autopar.analysis.common.lazy_dataclass import dataclass

I1, I8, I16, I32, I64 = "i1", "i8", "i16", "i32", "i64"
F32, F64, PTR, VOID = "float", "double", "ptr", "void"
WORD = 8

# The attribute of a function that holds no loop worth optimising. It compiles ten times as fast.
GLUE = '"autopar-glue"'
# The mark of a module that needs good machine code, but none of the optimiser's passes.
AS_WRITTEN = "; as written"

Operand: TypeAlias = "SsaValue | int | float"

_METADATA = re.compile(r"!(\d+)")
_OVERLOAD_SUFFIX = {F32: "f32", F64: "f64", PTR: "p0"}


@dataclass(frozen=True, eq=False)
class SsaValue:
    """An SSA value. Integer operators are signed and wrap; adding to a pointer counts bytes."""

    function: Function
    type: str
    ref: str

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("the truth of an LLVM value is known only when it runs")

    @property
    def is_float(self) -> bool:
        return self.type in (F32, F64)

    def like(self, operand: Operand) -> SsaValue:
        return self.function.coerce(operand, self.type)

    def binary(self, instruction: str, other: Operand) -> SsaValue:
        return self.function.emit(self.type, f"{instruction} {self}, {self.like(other).ref}")

    def compare(self, predicate: str, other: Operand) -> SsaValue:
        kind = "fcmp" if self.is_float else "icmp"
        return self.function.emit(I1, f"{kind} {predicate} {self}, {self.like(other).ref}")

    def convert(self, instruction: str, to: str) -> SsaValue:
        """Applies a cast instruction such as `sext` or `bitcast`, unless the type is right."""
        if to == self.type:
            return self
        return self.function.emit(to, f"{instruction} {self} to {to}")

    def __add__(self, other: Operand) -> SsaValue:
        if self.type == PTR:
            offset = self.function.coerce(other, I64)
            return self.function.emit(PTR, f"getelementptr i8, {self}, {offset}")
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> SsaValue:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> SsaValue:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> SsaValue:
        """Divides floats, or integers toward zero."""
        return self.binary("fdiv" if self.is_float else "sdiv", other)

    def __radd__(self, other: float) -> SsaValue:
        return self.like(other) + self

    def __rsub__(self, other: float) -> SsaValue:
        return self.like(other) - self

    def __rmul__(self, other: float) -> SsaValue:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> SsaValue:
        return self.like(other) / self

    def __neg__(self) -> SsaValue:
        return self.function.emit(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> SsaValue:
        return self ^ -1

    def __and__(self, other: Operand) -> SsaValue:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> SsaValue:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> SsaValue:
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> SsaValue:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> SsaValue:
        return self.binary("ashr", other)

    def __lt__(self, other: Operand) -> SsaValue:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> SsaValue:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> SsaValue:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> SsaValue:
        return self.compare("oge" if self.is_float else "sge", other)

    def eq(self, other: Operand) -> SsaValue:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> SsaValue:
        return self.compare("une" if self.is_float else "ne", other)

    def select(self, chosen: SsaValue, otherwise: Operand) -> SsaValue:
        text = f"select {self}, {chosen}, {chosen.like(otherwise)}"
        return self.function.emit(chosen.type, text)

    def load(self, type: str, suffix: str = "") -> SsaValue:
        return self.function.emit(type, f"load {type}, {self}{suffix}")

    def store(self, value: SsaValue, suffix: str = "") -> None:
        self.function.do(f"store {value}, {self}{suffix}")


@dataclass(frozen=True)
class Slot:
    """A typed place in memory: a local variable, or a field of a record."""

    address: SsaValue
    type: str

    def get(self) -> SsaValue:
        return self.address.load(self.type)

    def set(self, value: Operand) -> None:
        self.address.store(self.address.function.coerce(value, self.type))


@dataclass(frozen=True)
class Field:
    """A member of a record in memory; call it with the record's address."""

    offset: int
    type: str

    def __call__(self, record: SsaValue) -> Slot:
        return Slot(record + self.offset, self.type)


class Function:
    """The body of one function, written from top to bottom."""

    def __init__(self, module: Module, name: str, result: str, parameters: Sequence[str]) -> None:
        self.module, self.name, self.result = module, name, result
        self.arguments = [SsaValue(self, kind, f"%a{k}") for k, kind in enumerate(parameters)]
        self.is_glue = False
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def constant(self, type: str, number: float) -> SsaValue:
        if type == PTR:
            assert number == 0, "the only constant pointer is null"
            return SsaValue(self, type, "null")
        if type in (F32, F64):
            if type == F32:
                (number,) = struct.unpack("f", struct.pack("f", number))
            return SsaValue(self, type, "0x" + struct.pack(">d", number).hex())
        bits = int(type[1:])
        half = 1 << (bits - 1)
        return SsaValue(self, type, str((int(number) + half) % (1 << bits) - half))

    def coerce(self, operand: Operand, type: str) -> SsaValue:
        if isinstance(operand, SsaValue):
            assert operand.type == type, f"{operand} is no {type}"
            return operand
        return self.constant(type, operand)

    def symbol(self, name: str) -> SsaValue:
        """The address of a function or global."""
        return SsaValue(self, PTR, f"@{name}")

    def emit(self, type: str, instruction: str) -> SsaValue:
        self._count += 1
        self._lines.append(f"  %v{self._count} = {instruction}")
        return SsaValue(self, type, f"%v{self._count}")

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def reserve(self, type: str, alignment: int = WORD) -> SsaValue:
        """Stack memory that lasts for the whole call."""
        self._count += 1
        self._allocas.append(f"  %v{self._count} = alloca {type}, align {alignment}")
        return SsaValue(self, PTR, f"%v{self._count}")

    def variable(self, type: str, initial: Operand | None = None) -> Slot:
        slot = Slot(self.reserve(type), type)
        if initial is not None:
            slot.set(initial)
        return slot

    def zeroed_variable(self, type: str) -> Slot:
        """A variable that holds zero from the start of the call, wherever it is first mentioned."""
        slot = self.variable(type)
        self._allocas.append(f"  store {self.constant(type, 0)}, {slot.address}")
        return slot

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Puts some instructions, which must not jump, at the start of the call."""
        lines, self._lines = self._lines, self._allocas
        yield
        self._lines = lines

    def call(self, callee: str | SsaValue, result: str, *arguments: SsaValue | int) -> SsaValue:
        """Calls a function by name, declaring it if need be, or by address. An int is an i64."""
        values = [self.constant(I64, a) if isinstance(a, int) else a for a in arguments]
        if isinstance(callee, str):
            self.module.declare(callee, result, [value.type for value in values])
            callee = self.symbol(callee)
        text = f"call {result} {callee.ref}({', '.join(map(str, values))})"
        if result != VOID:
            return self.emit(result, text)
        self.do(text)
        return SsaValue(self, VOID, "")

    def intrinsic(self, name: str, first: SsaValue, *rest: Operand) -> SsaValue:
        """Calls an LLVM intrinsic whose result has the type of its first operand."""
        others = [other if isinstance(other, SsaValue) else first.like(other) for other in rest]
        suffix = _OVERLOAD_SUFFIX.get(first.type, first.type)
        return self.call(f"llvm.{name}.{suffix}", first.type, first, *others)

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def place(self, label: str) -> None:
        """Starts the basic block `label`; the code before it falls through."""
        self._lines += [f"  br label %{label}", f"{label}:"]

    def terminate(self, instruction: str) -> None:
        """Ends the basic block. Whatever follows before the next `place` is unreachable."""
        self._lines += [f"  {instruction}", f"{self.label()}:"]

    def jump(self, label: str, suffix: str = "") -> None:
        self.terminate(f"br label %{label}{suffix}")

    def jump_if(
        self, condition: SsaValue, label: str, *, rare: bool = False, whole: bool = False
    ) -> None:
        """A conditional branch. `whole` keeps LLVM from branching on each part of the condition."""
        following = self.label()
        odds = f", !prof {self.module.rare_branch()}" if rare else ""
        odds += f", !unpredictable {self.module.metadata()}" if whole else ""
        self._lines += [f"  br {condition}, label %{label}, label %{following}{odds}"]
        self._lines += [f"{following}:"]

    def ret(self, value: Operand | None = None) -> None:
        self.terminate("ret void" if value is None else f"ret {self.coerce(value, self.result)}")

    @contextmanager
    def block(self) -> Iterator[str]:
        """A labelled scope. Yields the label of its end, for jumps out of it."""
        end = self.label()
        yield end
        self.place(end)

    @contextmanager
    def when(self, condition: SsaValue, *, rare: bool = False) -> Iterator[None]:
        taken = self.label()
        with self.block() as end:
            self.jump_if(condition, taken, rare=rare)
            self.jump(end)
            self.place(taken)
            yield

    @contextmanager
    def forever(self, suffix: str = "") -> Iterator[str]:
        """Repeats the body until it jumps to the label that this yields."""
        head = self.label()
        with self.block() as end:
            self.place(head)
            yield end
            self.jump(head, suffix)

    @contextmanager
    def count(self, start: Operand, stop: Operand, suffix: str = "") -> Iterator[SsaValue]:
        """Runs the body for each i64 from `start` up to, but not including, `stop`."""
        counter = self.variable(I64, start)
        with self.forever(suffix) as end:
            index = counter.get()
            self.jump_if(index >= stop, end)
            yield index
            counter.set(index.binary("add nsw", 1))

    def text(self, linkage: str, attributes: str) -> str:
        parameters = ", ".join(map(str, self.arguments))
        head = f"define {linkage} {self.result} @{self.name}({parameters}) {attributes} {{"
        last = "  ret void" if self.result == VOID else "  unreachable"
        return "\n".join([head, "entry:", *self._allocas, *self._lines, last, "}"])


class Module:
    """A translation unit."""

    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._metadata: dict[str, str] = {}
        self._nodes: list[str] = []  # the same, by number
        self._shared: dict[str, str] = {}
        self._numbers = itertools.count()

    def defines(self, name: str) -> bool:
        return name in self._definitions

    def declare(self, name: str, result: str, parameters: Sequence[str], suffix: str = "") -> None:
        text = f"declare {result} @{name}({', '.join(parameters)}) {suffix}"
        self._declarations.setdefault(name, text)

    def define_global(self, name: str, definition: str) -> None:
        self._definitions[name] = f"@{name} = {definition}"

    @contextmanager
    def function(
        self,
        name: str,
        result: str,
        parameters: Sequence[str],
        *,
        exported: bool = False,
        attributes: str = "",
    ) -> Iterator[Function]:
        function = Function(self, name, result, parameters)
        self._definitions[name] = ""
        yield function
        linkage = "" if exported else "internal"
        glue = f" {GLUE}" * function.is_glue
        self._definitions[name] = function.text(linkage, f"nounwind {attributes}{glue}")

    @contextmanager
    def shared_function(
        self, prefix: str, result: str, parameters: Sequence[str], *, attributes: str = ""
    ) -> Iterator[Function]:
        """Afterwards its `name` is that of the first function that was written just like it."""
        first_own = len(self._metadata)
        name = f"{prefix}.{next(self._numbers)}"
        with self.function(name, result, parameters, attributes=attributes) as function:
            yield function
        text = self._definitions[name].replace(f"@{name}(", "", 1)
        function.name = self._shared.setdefault(self._anonymous(text, first_own), name)
        if function.name != name:
            del self._definitions[name]

    def _anonymous(self, text: str, first_own: int) -> str:
        """Spells out metadata, and numbers anew the distinct nodes from `first_own` on."""
        spelled: dict[str, str] = {}
        own = itertools.count()

        def spell(reference: re.Match[str]) -> str:
            name, number = reference[0], int(reference[1])
            if name not in spelled:
                node = self._nodes[number].partition(" ;")[0]
                is_distinct = node.startswith("distinct")
                if is_distinct and number < first_own:
                    return name
                spelled[name] = f"own{next(own)}" if is_distinct else ""
                spelled[name] += _METADATA.sub(spell, node)
            return spelled[name]

        return _METADATA.sub(spell, text)

    def metadata(self, *members: str) -> str:
        """The name of the node with these members."""
        return self._node(f"!{{{', '.join(members)}}}")

    def _node(self, text: str) -> str:
        if text not in self._metadata:
            self._metadata[text] = f"!{len(self._nodes)}"
            self._nodes.append(text)
        return self._metadata[text]

    def distinct_metadata(self, *members: str, names_itself: bool = True) -> str:
        """A node unlike any other. Loops and alias scopes must list themselves first."""
        name = f"!{len(self._metadata)}"
        listed = ", ".join((name, *members) if names_itself else members)
        return self._node(f"distinct !{{{listed}}} ; {name}")

    def rare_branch(self) -> str:
        return self.metadata('!"branch_weights"', "i32 1", "i32 4000")

    def text(self) -> str:
        declared = [text for name, text in self._declarations.items() if not self.defines(name)]
        nodes = [f"{name} = {node}" for node, name in self._metadata.items()]
        return "\n".join([*declared, *self._definitions.values(), *nodes, ""])
