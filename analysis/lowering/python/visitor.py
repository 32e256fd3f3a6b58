"""The visitor for plain Python: which function lowers each kind of construct."""

from autopar.analysis.lowering.core import variables
from autopar.analysis.lowering.core.visitor import Visitor
from autopar.analysis.lowering.python import calls, expressions, recursion, statements

PYTHON = Visitor(
    expression=expressions.lower_expression,
    condition=expressions.lower_condition,
    iterable=expressions.lower_iterable,
    attribute=expressions.lower_attribute,
    load=variables.load,
    store=variables.store,
    assignment=expressions.lower_assignment,
    left_operand=lambda _b, value, _operator: value,
    statement=statements.lower_statement,
    block=statements.lower_block,
    loop=statements.lower_loop,
    require_callable=calls.require_callable,
    arguments=expressions.lower_arguments,
    call=recursion.lower_call,
    inline=recursion.inline_or_recur,
    inline_prelude=calls.inline_prelude,
    keeps_check=lambda _condition, _failure: True,
)
