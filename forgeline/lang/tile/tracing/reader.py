"""Reading a kernel's statements, and those of its helpers.

Python itself evaluates each expression and each plain statement, on symbolic tiles. Only what Python cannot leave to
run time is read here: loops, branches, assertions, `and`, `or` and `not`, and some built-in functions.
"""

from __future__ import annotations

import ast
import copy
import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any

from forgeline.contract.errors import ForgelineError, blame, suggestion
from forgeline.ir.expr import Expr
from forgeline.ir.stmt import Fault
from forgeline.ir.types import BOOL
from forgeline.lang.script import parameters, usage
from forgeline.lang.script.compiled import Compiled
from forgeline.lang.script.source import Source
from forgeline.lang.tile import compiled_calls
from forgeline.lang.tile.elementwise import converted, settled
from forgeline.lang.tile.errors import innermost_line
from forgeline.lang.tile.loops import Tiling
from forgeline.lang.tile.tensors import TensorView
from forgeline.lang.tile.tracing import flow, standard, streams
from forgeline.lang.tile.tracing.rewriting import Rewriter
from forgeline.lang.tile.tracing.tracer import Tracer
from forgeline.lang.tile.tracing.variables import Snapshot, Unusable, is_users, usable
from forgeline.lang.tile.value import Operators, TileValue, check_is_condition

_MOST_NESTED_CALLS = 24
_MOST_UNROLLED_RANGE = 16
_MOST_UNROLLED_TURNS = 4096
_PLAIN = (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.FunctionDef, ast.Import, ast.ImportFrom, ast.Pass)
_READ = (ast.For, ast.While, ast.If, ast.Assert, ast.Return, ast.Break, ast.Continue, ast.Raise, ast.Delete)
_OUTER = "$outer"

# The body of a loop over a stream. It takes an item and the loop's variables, and gives those as it leaves them.
Consumer = Callable[[Any, dict[str, Any]], dict[str, Any]]


class _Exit(enum.Enum):
    """How a block ended, if not by reaching its end."""

    RETURN = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()


def _statements(nodes: Sequence[ast.stmt], *, into_loops: bool = True) -> Iterator[ast.stmt]:
    for node in nodes:
        yield node
        if isinstance(node, ast.If) or (into_loops and isinstance(node, ast.For | ast.While)):
            yield from _statements([*node.body, *node.orelse], into_loops=into_loops)


class Reader:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self._sources: dict[CodeType, Source | None] = {}
        self._compiled: dict[ast.AST, CodeType] = {}
        self._depth = 0

    def compiled(self, node: ast.stmt | ast.expr, file: str) -> CodeType:
        if node not in self._compiled:
            tree: Any = Rewriter().visit(copy.deepcopy(node))
            whole = ast.Expression(tree) if isinstance(node, ast.expr) else ast.Module([tree], [])
            mode = "eval" if isinstance(node, ast.expr) else "exec"
            self._compiled[node] = compile(ast.fix_missing_locations(whole), file, mode)
        return self._compiled[node]

    def call(self, source: Source, arguments: Mapping[str, Any], consume: Consumer | None = None) -> Any:
        if self._depth >= _MOST_NESTED_CALLS:
            raise ForgelineError(f"helpers are inlined, so their calls can be nested only {_MOST_NESTED_CALLS} deep")
        site, self._depth = self.tracer.builder.site, self._depth + 1
        try:
            return _Call(self, source, arguments, consume).run()
        finally:
            self.tracer.builder.site, self._depth = site, self._depth - 1

    def callee(self, called: Any) -> Any:
        """What to call in its place."""
        if isinstance(called, MethodType) and isinstance(called.__func__, FunctionType):
            return functools.partial(self.callee(called.__func__), called.__self__)
        if type(called) is functools.partial:
            return functools.partial(self.callee(called.func), *called.args, **called.keywords)
        if isinstance(called, Compiled):
            return functools.partial(self._compiled_call, called)
        function = called if isinstance(called, Operators) else getattr(called, "py_func", called)
        if not isinstance(function, FunctionType) or not self._is_readable(function):
            return standard.replacement(called)

        def inlined(*args: Any, **keywords: Any) -> Any:
            source = Source(function)
            bound = source.signature.bind(*args, **keywords)
            bound.apply_defaults()
            return self.call(source, bound.arguments)

        return inlined

    def _compiled_call(self, called: Any, /, *args: Any, **keywords: Any) -> Any:
        """Tensors cannot be passed to compiled code, so a function that takes any is read as a helper."""
        arguments = called._spread(args, keywords)
        given = arguments.values()
        if called._source.is_generator and any(isinstance(each, Operators) for each in given):
            return streams.Items(called, arguments)
        if any(isinstance(each, TensorView) for each in given) or not any(isinstance(e, TileValue) for e in given):
            return self.callee(called.py_func)(*args, **keywords)
        return compiled_calls.call(called, (), arguments)

    def _is_readable(self, function: FunctionType) -> bool:
        """Any other helper is simply called, which does for all that has no run-time loop or branch."""
        code = function.__code__
        if code not in self._sources:
            self._sources[code] = None
            if is_users(function.__module__) and not inspect.isgeneratorfunction(function):
                is_rewritten = code.co_name == "<lambda>" and Rewriter.CALLEE in function.__globals__
                try:
                    source = Source(function)
                    if not is_rewritten and all(isinstance(node, _PLAIN + _READ) for node in _statements(source.body)):
                        self._sources[code] = source
                except ForgelineError:
                    return False
        return self._sources[code] is not None


class _Call:
    def __init__(self, reader: Reader, source: Source, arguments: Mapping[str, Any], consume: Consumer | None) -> None:
        self._reader, self._tracer, self._source, self._consume = reader, reader.tracer, source, consume
        defined = [node.name for node in _statements(source.body) if isinstance(node, ast.FunctionDef)]
        inner = {node for stmt in source.body for each in ast.walk(stmt) for node in _own_names(each)}
        stored = (node for stmt in source.body for node in ast.walk(stmt) if isinstance(node, ast.Name))
        assigned = [node.id for node in stored if isinstance(node.ctx, ast.Store) and node not in inner]
        self._names = list(dict.fromkeys([*arguments, *assigned, *defined, "return"]))
        captured, module, _ = source.outer_names().maps
        self._namespace = {**module, **captured}
        self._namespace |= {name: Unusable(f"'{name}' has no value yet") for name in self._names}
        self._namespace |= {**arguments, "return": None}
        self._namespace |= {
            Rewriter.CALLEE: reader.callee,
            Rewriter.NAME: usable,
            Rewriter.CHOOSE: self._choose,
            Rewriter.NOT: standard.negated,
            Rewriter.TEXT: standard.text,
        }
        self._loops: list[bool] = []  # For each open loop, whether it is unrolled.

    def run(self) -> Any:
        self._block(self._source.body, [])
        return self._outer_variables() if self._consume else usable(self._namespace["return"])

    def _outer_variables(self) -> dict[str, Any]:
        """A stream holds the variables of the loop over it as its own, so that its loops and branches carry them."""
        return {name: self._namespace[name] for name in self._names if name.endswith(_OUTER)}

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._namespace, self._names)

    def _run(self, node: ast.stmt | ast.expr) -> Any:
        return eval(self._reader.compiled(node, self._source.site.file), self._namespace)

    @contextmanager
    def _blamed(self, node: ast.stmt) -> Iterator[None]:
        """Whatever goes wrong is an error at the innermost line of this file."""
        site = self._tracer.builder.site = self._source.site_of(node)
        try:
            yield
        except Exception as error:
            site = innermost_line(error, site.file) or site
            if isinstance(error, ForgelineError):
                with blame(site):
                    raise
            hint = suggestion(error.name or "", self._namespace) if isinstance(error, NameError) else ""
            raise ForgelineError(f"{type(error).__name__}: {error}{hint}", site) from error

    def _block(self, nodes: Sequence[ast.stmt], rest: Sequence[ast.stmt]) -> _Exit | None:
        """`rest` is what follows these, up to the end of the function or of the innermost loop's body."""
        for place, node in enumerate(nodes):
            with self._blamed(node):
                ended = self._if(node, [*nodes[place + 1 :], *rest]) if isinstance(node, ast.If) else self._one(node)
            if ended is not None:
                return ended
        return None

    def _one(self, node: ast.stmt) -> _Exit | None:
        match node:
            case ast.For():
                return self._for(node)
            case ast.Expr(ast.Yield(value)) if self._consume and value:
                self._yield(self._run(value))
            case ast.Expr(ast.YieldFrom(value)) if self._consume:
                self._over(self._run(value), [], self._yield)
            case ast.While():
                return self._unrolled(node, iter(lambda: self._constant_test(node.test), False), lambda _: None)
            case ast.Assert():
                message = self._run(node.msg) if node.msg else ast.unparse(node.test)
                self._tracer.check(self._truth(self._run(node.test)), Fault.REQUIREMENT, "assertion failed: ", message)
            case ast.Return():
                self._check_unrolled("return", self._loops)
                self._namespace["return"] = self._run(node.value) if node.value else None
                return _Exit.RETURN
            case ast.Break():
                self._check_unrolled("break", self._loops[-1:])
                return _Exit.BREAK
            case ast.Continue():
                return _Exit.CONTINUE
            case ast.Raise() if any(level.kind == "branch" for level in self._tracer.builder.levels):
                raised = node.exc.args[0] if isinstance(node.exc, ast.Call) and node.exc.args else None
                self._tracer.check(False, Fault.REQUIREMENT, self._run(raised) if raised else ast.unparse(node))
            case ast.Delete():
                for name in usage.names([node], ast.Del):
                    self._namespace[name] = Unusable(f"'{name}' has been deleted")
            case _ if isinstance(node, (*_PLAIN, ast.Raise)):
                self._run(node)
            case _:
                raise ForgelineError(f"`{ast.unparse(node).splitlines()[0]}` is not supported in a tile kernel")
        return None

    @staticmethod
    def _check_unrolled(word: str, loops: Sequence[bool]) -> None:
        if not all(loops):
            raise ForgelineError(f"`{word}` cannot leave a loop that runs at run time; put the rest under an `if`")

    @staticmethod
    def _truth(value: Any) -> bool | TileValue:
        if not isinstance(value, Operators):
            return bool(value)
        condition = converted(value, BOOL)
        truth: bool | TileValue = settled(condition.scalar()) if all(d.is_unit for d in condition.dims) else condition
        return truth

    def _condition(self, value: Any) -> bool | Expr:
        truth = self._truth(value)
        if isinstance(truth, bool):
            return truth
        check_is_condition(truth)
        condition: Expr = truth.data
        return condition

    def _constant_test(self, node: ast.expr) -> bool:
        condition = self._condition(self._run(node))
        if not isinstance(condition, bool):
            raise ForgelineError("`while` needs a condition that is known at build time; use `for` with an `if` in it")
        return condition

    def _choose(self, test: Any, if_true: Callable[[Any], Any], if_false: Callable[[Any], Any]) -> Any:
        """A conditional expression, `and` or `or`. Only the side that is chosen has its loads and its checks."""
        condition = self._condition(test)
        if isinstance(condition, bool):
            return if_true(test) if condition else if_false(test)
        chosen: dict[str, Any] = {"return": None}
        arms = [lambda side=side: chosen.update({"return": side(test)}) for side in (if_true, if_false)]
        flow.branch(self._tracer, condition, lambda: Snapshot(chosen, ["return"]), arms)
        return usable(chosen["return"])

    def _if(self, node: ast.If, rest: Sequence[ast.stmt]) -> _Exit | None:
        condition = self._condition(self._run(node.test))
        if isinstance(condition, bool):
            return self._block(node.body if condition else node.orelse, rest)
        returns = any(isinstance(each, ast.Return) for each in _statements([node]))
        jumps = {type(each) for each in _statements([node], into_loops=False)}

        def arm(nodes: Sequence[ast.stmt]) -> None:
            ended = self._block(nodes, [])
            if ended is _Exit.BREAK or (ended is _Exit.RETURN and self._loops):
                word = ended.name.lower()
                raise ForgelineError(f"`{word}` cannot leave a loop on a condition that is known only at run time")

        # A side that may jump takes in all that follows, so that the side which does jump can skip it.
        following = rest if returns or ast.Continue in jumps else []
        arms = [functools.partial(arm, [*side, *following]) for side in (node.body, node.orelse)]
        flow.branch(self._tracer, condition, self._snapshot, arms)
        return None if following is not rest else _Exit.CONTINUE if self._loops else _Exit.RETURN

    def _for(self, node: ast.For) -> _Exit | None:
        items = self._run(node.iter)
        assignment = ast.copy_location(ast.Assign([node.target], ast.Name(Rewriter.ITEM, ast.Load())), node.target)

        def bind(item: Any) -> None:
            self._namespace[Rewriter.ITEM] = item
            self._run(assignment)

        def body(item: Any) -> None:
            bind(item)
            self._block(node.body, [])

        if not isinstance(items := _at_run_time(items), Tiling | streams.Items):
            return self._unrolled(node, iter(items), bind)
        self._over(items, list(usage.names([node.target], ast.Store)), body)
        return self._block(node.orelse, [])

    def _over(self, items: Any, labels: Sequence[str], body: Callable[[Any], None]) -> None:
        """A loop that nothing leaves."""
        self._loops.append(False)
        if isinstance(items := _at_run_time(items), Tiling):
            flow.loop(self._tracer, items, labels, self._snapshot, body)
        elif not isinstance(items, streams.Items):
            for item in items:
                body(item)
        elif items.takes_tensors:
            self._inline(items, body)
        else:
            state = f"state${len(self._loops)}"
            self._names.append(state)
            streams.step_through(self._tracer, items, self._namespace, state, self._snapshot, body)
            self._names.remove(state)
        self._loops.pop()

    def _inline(self, items: streams.Items, body: Callable[[Any], None]) -> None:
        def lend() -> dict[str, Any]:
            return {name + _OUTER: self._namespace[name] for name in self._names}

        def take_back(variables: dict[str, Any]) -> None:
            self._namespace |= {name.removesuffix(_OUTER): value for name, value in variables.items()}

        def consume(item: Any, variables: dict[str, Any]) -> dict[str, Any]:
            take_back(variables)
            body(item)
            return lend()

        source = items.stream._source
        take_back(self._reader.call(source, {**parameters.gathered(source, items.arguments), **lend()}, consume))

    def _yield(self, item: Any) -> None:
        assert self._consume is not None
        self._namespace |= self._consume(item, self._outer_variables())

    def _unrolled(self, node: ast.For | ast.While, items: Iterator[Any], bind: Callable[[Any], None]) -> _Exit | None:
        self._loops.append(True)
        ended = None
        for turn, item in enumerate(items):
            if turn == _MOST_UNROLLED_TURNS:
                raise ForgelineError(f"a loop over constants is unrolled, so it may have {turn} turns; use tl.grid")
            bind(item)
            if (ended := self._block(node.body, [])) in (_Exit.BREAK, _Exit.RETURN):
                break
        self._loops.pop()
        return ended if ended is _Exit.RETURN else None if ended is _Exit.BREAK else self._block(node.orelse, [])


def _at_run_time(items: Any) -> Any:
    if isinstance(items, range) and len(items[: _MOST_UNROLLED_RANGE + 1]) > _MOST_UNROLLED_RANGE:
        return standard.run_time_range(items.start, items.stop, items.step)
    return items


def _own_names(node: ast.AST) -> list[ast.AST]:
    """What belongs to a scope that this node opens."""
    if isinstance(node, ast.comprehension):
        return list(ast.walk(node.target))
    return list(ast.walk(node)) if isinstance(node, ast.FunctionDef | ast.Lambda) else []
