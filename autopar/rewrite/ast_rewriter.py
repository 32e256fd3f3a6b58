"""AST instrumentation: rewrites a function to call a site before each region.

Statement number j of a run becomes

    if outcome is None:
        outcome = SITE_j.enter(a, b)          # only where j has a start, and SITE_j.live
    if outcome is None:
        del outcome
        <statement j>
        outcome = None
    else:                                     # a region has done statement j
        if "x" in outcome:
            x = outcome["x"]
        if outcome[STOP] == j:
            <return, break or continue, if the region did>
            outcome = None

A loop that can be entered at its head (see `loop_heads`) also gets

    for x in HEAD.open(xs):                   # or `while True`, with the test after this part
        if HEAD.due:
            outcome = HEAD.resume(a, b)
            if outcome is not None:           # a slice has done this iteration, and others
                <assign the variables; then return, break or continue>
        <body>

A short innermost loop is also unswitched (see `unswitching`).

Where a site has `stamps`, its statement is timed (see `jit.stopwatch`):

    try:
        <statement j>
    finally:
        if SITE_j.live:
            SITE_j.stamps.append(perf_counter_ns())

So is its first comprehension, as it goes (see `jit.comprehension_pace`):

    [f(x) for x in (SITE_j.paced(xs, a, b) if SITE_j.paces else xs)]

`outcome` is unbound whenever the user's code runs, so no `locals()` shows it.
"""

from __future__ import annotations

import ast
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.limits import MOST_NESTED_BLOCKS
from autopar.analysis.source.regions import (
    BREAK,
    CONTINUE,
    EXIT,
    RETURN,
    SLICE_INPUTS,
    STOP,
    UNBOUND,
    VALUE,
    RegionPlan,
    RegionStart,
    executable_body,
    without_declarations,
)
from autopar.analysis.source.scopes import (
    Comprehension,
    Loop,
    NestedScope,
    assigned_names,
    declared_names,
)
from autopar.rewrite import unswitching
from autopar.rewrite.recompile import Constants, recompile
from autopar.rewrite.site_protocols import HANDOVER, Site, TaskSite, pickle_as_null_site
from autopar.rewrite.syntax import (
    LOAD,
    OUTCOME,
    STORE,
    compare,
    forget_outcome,
    forgetting_on_error,
    is_live,
    load,
    method_call,
    no_outcome,
    outcome_item,
    set_outcome,
)

if TYPE_CHECKING:
    from autopar.rewrite.overlap_rewriter import OverlapRewriter

_Node = TypeVar("_Node", bound=ast.AST)
_EVALUATING = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)


class _Clock:
    now = time.perf_counter_ns


class LoopBody:
    """A switch, read at each iteration, between a loop's rewritten body and its plain one."""

    __slots__ = ("live", "own_sites", "sites")

    def __init__(self, sites: Sequence[Site], inner: Sequence[LoopBody]) -> None:
        self.live = True
        self.sites = sites
        self.own_sites = list(set(sites).difference(*(body.sites for body in inner)))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_null_site(self)


@dataclass(frozen=True)
class RewriteResult:
    code: CodeType
    loop_bodies: Sequence[LoopBody]


def rewrite(
    plan: RegionPlan, sites: Mapping[Any, Site], overlaps: Sequence[TaskSite] = ()
) -> RewriteResult:
    """Builds the instrumented code for a plan, leaving out the sites that are not live."""
    rewriter = _Rewriter(plan, sites)
    if overlaps:
        from autopar.rewrite.overlap_rewriter import OverlapRewriter

        rewriter.overlap_rewriter = OverlapRewriter(
            overlaps, rewriter.constants, rewriter.note_site
        )
    body = rewriter.function_body()
    return RewriteResult(
        recompile(plan.scope.source, body, rewriter.constants), rewriter.loop_bodies
    )


def read_cell(reader: Callable[[], object]) -> object:
    try:
        return reader()
    except NameError:
        return UNBOUND


class _Rewriter:
    def __init__(self, plan: RegionPlan, sites: Mapping[RegionStart | ast.Call, Site]) -> None:
        self.constants = Constants()
        self.loop_bodies: list[LoopBody] = []
        self._plan = plan
        self._source = plan.scope.source
        self._site_at = sites
        self._sites: list[Site] = []  # those met so far, dead ones too
        self._paced: dict[ast.expr, RegionStart] = {}  # by comprehension
        self.overlap_rewriter: OverlapRewriter | None = None
        # Each timer is a block, of which Python allows only so many inside one another.
        self._spare_blocks = max(MOST_NESTED_BLOCKS - _nesting(self._source.node), 0)

    def note_site(self, site: Site) -> None:
        self._sites.append(site)

    def function_body(self) -> list[ast.stmt]:
        whole, body = self._source.node.body, executable_body(self._source)
        prologue = whole[: len(whole) - len(body)]
        # A declaration must precede every use, and a loop's body is emitted twice.
        for kind in (ast.Global, ast.Nonlocal):
            if names := declared_names(body, kind):
                prologue.append(kind(sorted(names)))
        # `locals()` lists variables in the order of their first mention, even in dead code.
        mentions = [
            load(n) for n in self._source.code.co_varnames if n in self._plan.scope.variables
        ]
        never = ast.If(ast.Constant(False), [ast.Expr(ast.Tuple(mentions, LOAD))], [])
        return [*prologue, *self._at(body[0], [never]), *self._block(body)]

    def _block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        reach = -1  # the last statement that a region begun so far may include
        for statement in without_declarations(statements):
            number = self._plan.numbers.get(statement)
            start = self._live_start(statement)
            if self.overlap_rewriter:
                self.overlap_rewriter.before(statement, result)
            if number is None or (start is None and number > reach):
                result += self._statement(statement)
            else:
                if start:
                    entry = self._entry(start)
                    if number <= reach:
                        entry = [ast.If(no_outcome(), [forget_outcome(), *entry], [])]
                    result += self._at(statement, entry)
                    reach = start.first + len(start.statements) - 1
                either = self._run_or_skip(statement, number, number < reach, start)
                result += self._at(statement, [either])
            if self.overlap_rewriter:
                self.overlap_rewriter.after(statement, result)
        return result or ([ast.Pass()] if statements else [])

    def _statement(self, statement: ast.stmt) -> list[ast.stmt]:
        head = self._plan.heads.get(statement)
        # A head is no reason to keep a loop around it rewritten, so it is not among the sites met.
        has_head = head and _is_kept(self._site_at[head])
        unswitches = bool(has_head and self._spare_blocks and not self.overlap_rewriter)
        unswitches = unswitches and unswitching.is_tight(statement)
        self._spare_blocks -= unswitches
        switches, result = len(self.loop_bodies), self._node(statement)
        self._spare_blocks += unswitches
        statements = (
            self.overlap_rewriter.statement(statement, result)
            if self.overlap_rewriter
            else [result]
        )
        if not (head and has_head):
            return statements
        assert isinstance(result, ast.For | ast.While) and isinstance(statement, Loop)
        if not unswitches:
            self._add_head(result, head)
            return statements
        site = self.constants.node(self._site_at[head])
        lives = [is_live(self.constants.node(switch)) for switch in self.loop_bodies[switches:]]
        # Without a switch, the body has no sites, or only such as are of use.
        plain = _plain_block(statement.body) if lives else result.body
        if isinstance(result, ast.While):
            self._add_head(result, head, unswitching.plain_while(result, site, lives, plain))
            return statements
        self._add_head(result, head)
        handover = self.constants.node(HANDOVER)
        return self._at(statement, [unswitching.by_runs(result, site, lives, plain, handover)])

    def _add_head(
        self,
        loop: ast.For | ast.While,
        start: RegionStart,
        before_the_test: Sequence[ast.stmt] = (),
    ) -> None:
        site, (source,) = self.constants.node(self._site_at[start]), start.statements
        leave = [*self._exits(source, has_slice=True), forget_outcome(), ast.Break()]
        resume = [
            *self._entry(start),
            ast.If(no_outcome(), [forget_outcome()], [*self._rebinding(source), *leave]),
        ]
        tests: list[ast.expr] = [ast.Attribute(site, "due", LOAD)]
        if isinstance(loop, ast.For):
            loop.iter = self._at(loop.iter, [method_call(site, "open", loop.iter)])[0]
            loop.body = [*self._at(source, [ast.If(tests[0], resume, [])]), *loop.body]
            return
        tests += [
            method_call(site, "is_due"),
            *(self.overlap_rewriter.is_idle(source) if self.overlap_rewriter else ()),
        ]
        ending = ast.If(loop.test, [ast.Pass()], [ast.Break()])
        opening = [ast.If(ast.BoolOp(ast.And(), tests), resume, []), *before_the_test, ending]
        loop.body, loop.test = [*self._at(source, opening), *loop.body], ast.Constant(True)

    def _live_start(self, node: ast.stmt | ast.expr) -> RegionStart | None:
        start = self._plan.starts.get(node)
        return start if start and self._is_live(start) else None

    def _is_live(self, place: RegionStart | ast.Call) -> bool:
        self._sites.append(self._site_at[place])
        return _is_kept(self._sites[-1])

    def _entry(self, start: RegionStart) -> list[ast.stmt]:
        site = self.constants.node(self._site_at[start])
        if start.maybe_unbound:
            entry = self._entry_with_unbound_inputs(site, start)
        else:
            entry = [set_outcome(_enter(site, start, list(map(load, start.inputs))))]
        if start.may_suspend:
            kind = ast.Attribute(load(OUTCOME), "__class__", LOAD)
            is_awaitable = ast.BoolOp(
                ast.And(),
                [
                    compare(load(OUTCOME), ast.IsNot(), ast.Constant(None)),
                    compare(kind, ast.IsNot(), self.constants.node(dict)),
                ],
            )
            wait = forgetting_on_error(set_outcome(ast.Await(load(OUTCOME))))
            entry.append(ast.If(is_awaitable, [wait], []))
        if start.is_head:
            return entry
        is_open = (
            self.overlap_rewriter.admitting(start, is_live(site))
            if self.overlap_rewriter
            else is_live(site)
        )
        return [ast.If(is_open, entry, [set_outcome(ast.Constant(None))])]

    def _entry_with_unbound_inputs(self, site: ast.expr, start: RegionStart) -> list[ast.stmt]:
        """Gathers the doubtful inputs in a list, which borrows the outcome's variable."""
        doubtful = sorted(start.maybe_unbound)
        gather: list[ast.stmt] = []
        for slot, name in enumerate(doubtful):
            store = ast.Subscript(load(OUTCOME), ast.Constant(slot), STORE)
            unbound = ast.ExceptHandler(self.constants.node(NameError), None, [ast.Pass()])
            gather.append(ast.Try([ast.Assign([store], load(name))], [unbound], [], []))
        inputs = [
            outcome_item(doubtful.index(n)) if n in doubtful else load(n) for n in start.inputs
        ]
        # Starred, because the compiler would fold a longer list of placeholders into one tuple.
        blanks = ast.Starred(self.constants.node((UNBOUND,) * len(doubtful)), LOAD)
        return [
            set_outcome(ast.List([blanks], LOAD)),
            *gather,
            forgetting_on_error(set_outcome(_enter(site, start, inputs))),
        ]

    def _run_or_skip(
        self, statement: ast.stmt, number: int, more_follow: bool, start: RegionStart | None
    ) -> ast.stmt:
        run = [forget_outcome(), *self._timed(statement, start)]
        skip, exits = self._rebinding(statement), self._exits(statement)
        if not more_follow:
            return ast.If(no_outcome(), run, [*skip, *exits, forget_outcome()])
        is_last = compare(outcome_item(STOP), ast.Eq(), ast.Constant(number))
        skip.append(ast.If(is_last, [*exits, set_outcome(ast.Constant(None))], []))
        return ast.If(no_outcome(), [*run, set_outcome(ast.Constant(None))], skip)

    def _timed(self, statement: ast.stmt, start: RegionStart | None) -> list[ast.stmt]:
        stamp = self._stamp(start) if start else None
        if stamp is None or not self._spare_blocks:
            return self._statement(statement)
        self._spare_blocks -= 1
        if start and not (start.maybe_unbound or self.overlap_rewriter):
            self._paced.update(dict.fromkeys(self._first_comprehension(statement), start))
        body = self._statement(statement)
        self._spare_blocks += 1
        return [ast.Try(body, [], [], self._at(statement, [ast.Expr(stamp)]))]

    def _first_comprehension(self, statement: ast.stmt) -> list[ast.expr]:
        """One that ends with the statement, as the timing holds the region's inputs till then."""
        pending = [statement.value] if isinstance(statement, _EVALUATING) else []
        for node in pending:
            if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):
                return [node]
            if isinstance(node, ast.Call) and (found := self._plan.scope.consumed_generator(node)):
                return [found]
            if isinstance(node, ast.Call | ast.BinOp):
                pending += node.args if isinstance(node, ast.Call) else (node.left, node.right)
        return []

    def _pace(self, clause: ast.comprehension, start: RegionStart) -> None:
        site, items = self.constants.node(self._site_at[start]), clause.iter
        timed = method_call(site, "paced", items, *map(load, start.inputs))
        (clause.iter,) = self._at(
            items, [ast.IfExp(ast.Attribute(site, "paces", LOAD), timed, items)]
        )

    def _stamp(self, start: RegionStart) -> ast.expr | None:
        """`SITE.live and SITE.stamps.append(perf_counter_ns())`"""
        if getattr(self._site_at[start], "stamps", None) is None:
            return None
        site = self.constants.node(self._site_at[start])
        now = method_call(self.constants.node(_Clock), "now")
        stamps = ast.Attribute(site, "stamps", LOAD)
        return ast.BoolOp(ast.And(), [is_live(site), method_call(stamps, "append", now)])

    def _rebinding(self, statement: ast.stmt) -> list[ast.stmt]:
        def rebind(name: str) -> ast.stmt:
            is_unbound = compare(load(name), ast.Is(), self.constants.node(UNBOUND))
            steps: list[ast.stmt] = [
                ast.Assign([ast.Name(name, STORE)], outcome_item(name)),
                ast.If(is_unbound, [ast.Delete([ast.Name(name, ast.Del())])], []),
            ]
            return ast.If(compare(ast.Constant(name), ast.In(), load(OUTCOME)), steps, [])

        return list(map(rebind, sorted(assigned_names([statement]))))

    def _exits(self, statement: ast.stmt, *, has_slice: bool = False) -> list[ast.stmt]:
        """The jumps that an outcome may ask for. With `has_slice`, those inside the loop's body."""
        exits = self._plan.flows.of(statement).exits
        exits = exits & {ast.Return} | {ast.Continue} if has_slice else exits
        is_async_generator = self._source.code.co_flags & inspect.CO_ASYNC_GENERATOR
        value = (
            None if is_async_generator else method_call(load(OUTCOME), "get", ast.Constant(VALUE))
        )
        ways: list[tuple[type[ast.stmt], int, list[ast.stmt]]] = [
            (ast.Return, RETURN, [ast.Try([ast.Return(value)], [], [], [forget_outcome()])]),
            (ast.Break, BREAK, [forget_outcome(), ast.Break()]),
            (ast.Continue, CONTINUE, [forget_outcome(), ast.Continue()]),
        ]
        taken = method_call(load(OUTCOME), "get", ast.Constant(EXIT))
        return [
            ast.If(compare(taken, ast.Eq(), ast.Constant(code)), leave, [])
            for kind, code, leave in ways
            if kind in exits
        ]

    def _node(self, node: _Node) -> _Node:
        """A copy of a node with everything inside it rewritten."""
        if isinstance(node, NestedScope | ast.Name | ast.Constant) or not node._fields:
            return node
        result = _shallow_copy(node)
        for field, value in ast.iter_fields(node):
            if field == "body" and isinstance(node, Loop):
                value = self._loop_body(value)
            elif _is_block(value):
                value = self._block(value)
            elif isinstance(value, list):
                value = [self._child(item) for item in value]
            else:
                value = self._child(value)
            setattr(result, field, value)
        return result

    def _child(self, node: object) -> object:
        if not isinstance(node, ast.expr):
            return self._node(node) if isinstance(node, ast.AST) else node
        start = self._live_start(node)
        result = self._node(node)
        is_call = isinstance(node, ast.Call) and node in self._plan.calls and self._is_live(node)
        if is_call and isinstance(node, ast.Call) and isinstance(result, ast.Call):
            site = self.constants.node(self._site_at[node])
            self._follow(result, site, binds=self._plan.calls[node].may_call_back)
        if node in self._paced and isinstance(result, Comprehension):
            self._pace(result.generators[0], self._paced[node])
        if self.overlap_rewriter:
            result = self.overlap_rewriter.comprehension(node, result)
        if start:
            result = self._offer(self.constants.node(self._site_at[start]), start, result)
        return self.overlap_rewriter.expression(node, result) if self.overlap_rewriter else result

    def _loop_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        earlier_sites, earlier_bodies = len(self._sites), len(self.loop_bodies)
        rewritten = self._block(body)
        sites = self._sites[earlier_sites:]
        # Once some have gone, the rest are of use or seldom reached: a switch would only cost.
        if not sites or not all(map(_is_kept, sites)):
            return rewritten
        switch = LoopBody(sites, self.loop_bodies[earlier_bodies:])
        self.loop_bodies.append(switch)
        live = is_live(self.constants.node(switch))
        return self._at(body[0], [ast.If(live, rewritten, _plain_block(body))])

    def _offer(self, site: ast.expr, start: RegionStart, expression: ast.expr) -> ast.expr:
        """`(SITE.live and SITE.enter(a, b) or (None, None, <expression>))[VALUE]`"""
        inputs = [self._cell(n) if n in start.maybe_unbound else load(n) for n in start.inputs]
        padding = [ast.Constant(None)] * VALUE
        entry = ast.BoolOp(ast.And(), [is_live(site), method_call(site, "enter", *inputs)])
        either = [
            entry,
            ast.Tuple([*padding, expression, *filter(None, [self._stamp(start)])], LOAD),
        ]
        value = ast.Subscript(ast.BoolOp(ast.Or(), either), ast.Constant(VALUE), LOAD)
        return self._at(expression, [value])[0]

    def _cell(self, name: str) -> ast.expr:
        reader = ast.Lambda(ast.arguments([], [], None, [], [], None, []), load(name))
        return ast.Call(self.constants.node(read_cell), [reader], [])

    def _follow(self, call: ast.Call, site: ast.expr, *, binds: bool) -> None:
        """`SITE.follow(f)(x)`, or for a call that may call back, `SITE.bind(f, x)()`"""
        callee = call.func
        followed: ast.expr = method_call(site, "follow", callee)
        if binds:
            bind = ast.Attribute(site, "bind", ast.Load())
            followed = ast.Call(bind, [callee, *call.args], call.keywords)
            call.args, call.keywords = [], []
        elif _is_dotted_name(callee):
            followed = ast.IfExp(is_live(site), followed, callee)
        call.func = self._at(callee, [followed])[0]
        # CPython puts a method call in a chain on the line of the method's name.
        if isinstance(callee, ast.Attribute) and _is_simple_call(call):
            line, end = callee.end_lineno, callee.end_col_offset
            if line and end and line != call.lineno:
                call.lineno, call.col_offset = line, max(end - len(callee.attr), 0)

    def _at(self, original: ast.stmt | ast.expr, nodes: list[_Node]) -> list[_Node]:
        """Puts new nodes on the first line of `original`. Their new children inherit that."""
        line, end = original.lineno, original.end_col_offset
        if original.end_lineno != line:
            end = len(self._source.lines[line - 1].rstrip().encode())
        for node in nodes:
            vars(node).update(
                lineno=line, end_lineno=line, col_offset=original.col_offset, end_col_offset=end
            )
        return nodes


def _nesting(node: ast.AST) -> int:
    """At least the depth of the blocks that CPython's compiler counts."""
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
    own = 3 if isinstance(node, ast.Try | ast.TryStar) else isinstance(node, Loop)
    return own + 2 * len(getattr(node, "items", ())) + max(map(_nesting, inner), default=0)


def _plain_block(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements as written, less the declarations that were moved to the top."""
    return [_plain(statement) for statement in without_declarations(statements)] or [ast.Pass()]


def _plain(node: _Node) -> _Node:
    if isinstance(node, NestedScope):
        return node
    result = _shallow_copy(node)
    for field, value in ast.iter_fields(node):
        if _is_block(value):
            setattr(result, field, _plain_block(value))
        elif field in ("handlers", "cases"):
            setattr(result, field, [_plain(clause) for clause in value])
    return result


def _shallow_copy(node: _Node) -> _Node:
    """As `copy.copy`, which takes five times as long."""
    result = ast.AST.__new__(type(node))
    result.__dict__.update(node.__dict__)
    return result


def _is_kept(site: Site) -> bool:
    return site.live or getattr(site, "is_asleep", False)


def _is_block(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], ast.stmt)


def _is_dotted_name(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


def _is_simple_call(call: ast.Call) -> bool:
    unpacks = any(isinstance(argument, ast.Starred) for argument in call.args)
    return not unpacks and all(keyword.arg for keyword in call.keywords)


def _enter(site: ast.expr, start: RegionStart, inputs: Sequence[ast.expr]) -> ast.expr:
    if start.is_head:
        return method_call(site, "resume", *inputs[: -len(SLICE_INPUTS)])
    return method_call(site, "enter", *inputs)
