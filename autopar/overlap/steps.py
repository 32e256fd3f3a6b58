"""Step evaluation: runs one step of a task plan outside the function's frame."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

from autopar.analysis.concurrency import pure_library, reachability
from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.concurrency.task_graph import StepKind, TaskStep
from autopar.analysis.concurrency.task_regions import Role, TaskNode
from autopar.analysis.source.functions import FunctionSource, compile_quietly, nested_code
from autopar.analysis.source.scopes import UNKNOWN
from autopar.base.errors import NotAhead

_PACK = "<pack>"


class PreparedCall(NamedTuple):
    """A call whose callee and arguments have been evaluated."""

    callee: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def shared_parts(self, step: TaskStep) -> list[object]:
        """Its callee, and the arguments that every iteration passes."""
        fixed = {id(value.exact) for _, values, _ in step.effects.marked for value in values}
        given = (*self.arguments, *self.keywords.values())
        return [self.callee, *(argument for argument in given if id(argument) in fixed)]


def _pack(callee: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> PreparedCall:
    return PreparedCall(callee, arguments, keywords)


def evaluator(
    source: FunctionSource, namespace: dict[str, Any], step: TaskStep, names: tuple[str, ...]
) -> Callable[..., Any]:
    """A function of `names` that gives the step's value, or for a call, a `PreparedCall`."""
    task_node = step.task_node
    value = _expression(task_node)
    if step.is_call:
        call = task_node.call
        value = ast.Call(ast.Name(_PACK, ast.Load()), [call.func, *call.args], call.keywords)
    parameters = ast.arguments(
        [], [ast.arg(name) for name in (*names, _PACK)], None, [], [], None, []
    )
    function = ast.copy_location(ast.Lambda(parameters, value), task_node.node)
    tree = ast.fix_missing_locations(ast.Module([ast.Expr(function)], []))
    code = nested_code(compile_quietly(tree, source.filename, 0))[0]
    return FunctionType(code.replace(co_name=source.code.co_name), namespace, None, (_pack,))


def _expression(task_node: TaskNode) -> ast.expr:
    form = task_node.form
    if isinstance(form, ast.AugAssign) and isinstance(form.target, ast.Name):
        return ast.BinOp(ast.Name(form.target.id, ast.Load()), form.op, form.value)
    if not isinstance(form, ast.expr):
        return ast.Constant(True)  # a way out, which has been reached
    if task_node.role is Role.TEST:
        return ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), form))
    return form


def check_inputs(step: TaskStep, inputs: Mapping[str, object]) -> None:
    """Raises NotAhead unless the iteration's own values are as harmless as the plan took them."""
    task_node = step.task_node
    updated = task_node.form.target if isinstance(task_node.form, ast.AugAssign) else None
    if isinstance(updated, ast.Name) and not pure_library.is_value(inputs[updated.id]):
        raise NotAhead
    for name in step.effects.own_operands.intersection(inputs):
        producers = step.inputs.get(name)
        if producers and all(producer.kind is StepKind.MARKED for producer in producers):
            continue  # what a marked call returns belongs to its iteration
        if not reachability.is_plain(inputs[name]) and not _only_reads_fields(
            step, name, inputs[name]
        ):
            raise NotAhead


def _only_reads_fields(step: TaskStep, name: str, thing: object) -> bool:
    usage = step.task_node.usage
    paths = [path for path in usage.operands | usage.passed if path[0] == name]
    is_marked = len(usage.calls) == 1 and step.kind is StepKind.MARKED
    if step.effects.calls_helper or (name,) in usage.operands:
        return False
    for path in paths:
        found = thing
        for attribute in path[1:]:
            found = found if found is UNKNOWN else reachability.attribute(found, attribute)
        is_handed_on = is_marked and path not in usage.operands and found is not UNKNOWN
        if not (is_handed_on or reachability.is_plain(found)):
            return False
    return True


def bind(target: ast.expr | None, value: Any, into: dict[str, object]) -> None:
    """Unpacks as an assignment would. Raises NotAhead where that could be told, or would fail."""
    if isinstance(target, ast.Name):
        into[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        is_sequence = type(value) in (tuple, list, str) or (
            type(value) is np.ndarray and value.ndim
        )
        is_named_tuple = isinstance(value, tuple) and reachability.is_record_class(type(value))
        if not (is_sequence or is_named_tuple) or len(value) != len(target.elts):
            raise NotAhead
        for part, item in zip(target.elts, value, strict=True):
            bind(part, item, into)
