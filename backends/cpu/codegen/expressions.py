"""Expression code generation: values, cells, loads and stores in one LLVM function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.dataflow.libm_demand import decisive_functions
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import subexpressions
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import arithmetic, helpers
from autopar.backends.cpu.codegen.arithmetic import Parts, type_of
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import I8, I64, PTR, Field, Function, Module, Slot, SsaValue
from autopar.backends.vector.vectorise import VectorPlan

if TYPE_CHECKING:
    from autopar.backends.cpu.codegen.statements import StatementWriter

SCALAR_PLAN = VectorPlan()


def part_types(kind: ScalarType) -> list[str]:
    return [type_of(kind)] * (1 + kind.is_complex)


class CodegenUnit:
    """What holds for all the functions of one region.

    `write_recursion` is passed in because it builds on the statement writers that call it.
    """

    def __init__(
        self,
        module: Module,
        program: ir.Program,
        dependences: Dependences,
        write_recursion: Callable[[StatementWriter, ir.Stmt], None],
    ) -> None:
        self.write_recursion = write_recursion
        aliasing = self.aliasing = dependences.aliasing
        self._module, self.intervals = module, dependences.intervals
        self.decisions, self.reads_fp_flags = program.decisions, program.reads_fp_flags
        self.journaled = {given.array.owner for given in aliasing.inputs if program.is_journaled}
        names = TABLE if program.exact else decisive_functions(program.body)
        self.from_libm = frozenset(names)  # the elementary functions that must have libm's bits
        self._domain = module.distinct_metadata()
        owners = {access.owner for access in memory_accesses(program.body)}
        self._origins = frozenset[Expr]().union(*map(aliasing.origins, owners))
        self._scopes = [module.distinct_metadata(self._domain) for _ in (None, *self._origins)]
        self.alias_scopes = self.scopes_within(program.body)

    def scopes_within(self, body: Iterable[ir.Stmt]) -> AliasScopes:
        """For a function that holds these statements, and is never inlined."""
        origins: dict[Expr | None, None] = {None: None}
        for owner in dict.fromkeys(access.owner for access in memory_accesses(body)):
            found = self.aliasing.origins(owner) & self._origins
            origins.update(dict.fromkeys(sorted(found, key=lambda origin: origin.key)))
        scopes = dict(zip(origins, self._scopes, strict=False))
        return AliasScopes(self._module, self.aliasing, scopes)


class AliasScopes:
    """LLVM searches these lists at each query, so a function names only the memory that it uses."""

    def __init__(self, module: Module, aliasing: Aliasing, scopes: dict[Expr | None, str]) -> None:
        self._module, self._aliasing, self._scopes = module, aliasing, scopes
        self._suffixes: dict[Expr | None, str] = {}

    def of(self, owner: Expr | None) -> str:
        """Tells LLVM what an owner's elements, or given None a list's head, cannot overlap."""
        origins = self._aliasing.origins(owner) if owner else {None}
        if not origins or not origins <= self._scopes.keys():
            return ""
        if owner not in self._suffixes:
            inside = self._module.metadata(*(s for o, s in self._scopes.items() if o in origins))
            outside = self._module.metadata(
                *(s for o, s in self._scopes.items() if o not in origins)
            )
            self._suffixes[owner] = f", !alias.scope {inside}, !noalias {outside}"
        return self._suffixes[owner]


class ExpressionWriter:
    def __init__(self, f: Function, unit: CodegenUnit) -> None:
        self.f, self.unit, self.alias_scopes = f, unit, unit.alias_scopes
        self.vector_plan, self.access_group = SCALAR_PLAN, ""
        self._known: dict[Expr, Parts] = {}
        self._cells: dict[Var, list[Slot]] = {}
        self._scratch: dict[tuple[str | Var, int], SsaValue] = {}

    def scratch(self, purpose: str | Var, size: int) -> SsaValue:
        """Stack memory that all of the function's uses for one purpose share."""
        if (purpose, size) not in self._scratch:
            self._scratch[purpose, size] = self.f.reserve(f"[{size} x i8]", alignment=64)
        return self._scratch[purpose, size]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside is forgotten afterwards, as control may have passed it by."""
        outer, self._known = self._known, dict(self._known)
        yield
        self._known = outer

    def slots(self, cell: Var) -> list[Slot]:
        if cell not in self._cells:
            self._cells[cell] = [self.f.zeroed_variable(type) for type in part_types(cell.kind)]
        return self._cells[cell]

    def bind(self, expr: Expr, parts: Parts) -> None:
        if isinstance(expr, Var) and expr.is_cell:
            for slot, part in zip(self.slots(expr), parts, strict=True):
                slot.set(part)
        else:
            self._known[expr] = parts

    def value(self, expr: Expr) -> SsaValue:
        (only,) = self.parts(expr)
        return only

    def parts(self, expr: Expr, flags: str = "") -> Parts:
        match expr:
            case Var(role="cell"):
                return tuple(slot.get() for slot in self.slots(expr))
            case ir.Const(kind, number):
                numbers = (number.real, number.imag) if kind.is_complex else (number,)
                return tuple(self.f.constant(type_of(kind), part) for part in numbers)
            case ir.Load(array, indices):
                return self._load(array, indices)
            case ir.ListField(owner, kind):
                return (
                    self.head(
                        self.value(owner), abi.DATA if kind is ScalarType.POINTER else abi.LENGTH
                    ),
                )
            case ir.Op() | ir.Affine() if expr not in self._known:
                self._known[expr] = (
                    self._operation(expr, flags) if isinstance(expr, ir.Op) else (self._sum(expr),)
                )
        return self._known[expr]

    def assign(self, target: Var, value: Expr) -> None:
        if target in self.vector_plan.regrouped and target.kind.is_inexact:
            for part in subexpressions(value):
                is_step = not self.vector_plan.regrouped.isdisjoint(part.variables)
                self.parts(part, "reassoc" if is_step else "")
        self.bind(target, self.parts(value))

    def _sum(self, form: ir.Affine) -> SsaValue:
        total = self.f.constant(I64, form.constant)
        for atom, factor in form.terms:
            total += self.value(atom) if factor == 1 else self.value(atom) * factor
        return total

    def _operation(self, expr: ir.Op, flags: str) -> Parts:
        operands, kind = [self.parts(operand) for operand in expr.operands], expr.operands[-1].kind
        if expr.name == "cast":
            return arithmetic.convert(operands[0], kind, expr.kind)
        if not TABLE[expr.name].in_libm:
            return arithmetic.apply(expr.name, kind, operands, flags=flags)
        values = [value for (value,) in operands]
        if expr.name in self.unit.from_libm:
            return (helpers.from_libm(expr.name, *values),)
        return (helpers.elementary(expr.name, *values, is_wide=self.vector_plan.is_wide),)

    def head(self, buffer: SsaValue, field: Field) -> SsaValue:
        return (buffer + field.offset).load(
            field.type, self.alias_scopes.of(None) + self.access_group
        )

    def set_length(self, buffer: SsaValue, length: SsaValue) -> None:
        (buffer + abi.LENGTH.offset).store(length, self.alias_scopes.of(None))

    def address(self, array: ir.Array, indices: tuple[Expr, ...]) -> SsaValue:
        address = self.value(array.data)
        for index, stride in zip(indices, array.strides, strict=True):
            if isinstance(stride, ir.Const) and stride.value > 0:
                step, count = f"[{stride.value} x i8]", self.value(index)
            else:
                step, count = I8, self.value(index).binary("mul nsw", self.value(stride))
            address = self.f.emit(PTR, f"getelementptr inbounds {step}, {address}, {count}")
        return address

    def element(self, array: ir.Array, indices: tuple[Expr, ...], *, writes: bool) -> SsaValue:
        """Where a load or a store is to go."""
        return self.address(array, indices)

    def _suffix(self, owner: Expr) -> str:
        return f", align 1{self.alias_scopes.of(owner)}{self.access_group}"

    def _load(self, array: ir.Array, indices: tuple[Expr, ...]) -> Parts:
        address = self.element(array, indices, writes=False)
        kind, suffix = array.kind, self._suffix(array.owner)
        if kind is ScalarType.BOOL:
            return (address.load(I8, suffix).ne(0),)
        return tuple(
            (address + k * kind.part.size).load(type, suffix)
            for k, type in enumerate(part_types(kind))
        )

    def store(self, address: SsaValue, owner: Expr, value: Expr) -> None:
        for k, part in enumerate(self.parts(value)):
            stored = part.convert("zext", I8) if value.kind is ScalarType.BOOL else part
            (address + k * value.kind.part.size).store(stored, self._suffix(owner))
