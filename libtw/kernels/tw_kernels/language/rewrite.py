"""Rewrites a function so that its statements call `control`, as operators call their operands."""

import ast
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn, ParamSpec, TypeVar

from tw_kernels import ir
from tw_kernels.errors import LanguageError
from tw_kernels.language import control

P = ParamSpec("P")
R = TypeVar("R")

_CONTROL = "_tw_control"
_REFUSED: dict[type[ast.AST], str] = {
    ast.Break: "break",
    ast.Continue: "continue",
    ast.Try: "try",
    ast.TryStar: "try",
    ast.With: "with",
    ast.Match: "match",
    ast.Global: "global",
    ast.Delete: "del",
    ast.ClassDef: "class",
    ast.AsyncFunctionDef: "async",
    ast.NamedExpr: ":=",
    ast.Yield: "yield",
    ast.YieldFrom: "yield",
}


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _store(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _call(function: Callable[..., object], *arguments: ast.expr | str | bool) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Attribute(_load(_CONTROL), function.__name__, ast.Load()), nodes, [])


def _later(value: ast.expr, *parameters: str) -> ast.Lambda:
    named = [ast.arg(name) for name in parameters]
    return ast.Lambda(ast.arguments([], named, None, [], [], None, []), value)


def _hide(name: str, line: int) -> ast.stmt:
    call = _call(control.hide, name, _later(_load(name)))
    return ast.Expr(call, lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)


def _bind(name: str, value: ast.expr, reassigned: bool) -> ast.stmt:
    return _store(name, _call(control.name_parameter, name, value, reassigned))


def _joined(op: ast.boolop, values: Iterable[ast.expr]) -> ast.expr:
    join = control.both if isinstance(op, ast.And) else control.either
    return functools.reduce(lambda left, right: _call(join, left, _later(right)), values)


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(op, ast.Is | ast.IsNot):
        same = _call(control.identical, left, right)
        return same if isinstance(op, ast.Is) else _call(control.negate, same)
    return ast.Compare(left, [op], [right])


def _parameters(function: ast.FunctionDef) -> list[ast.arg]:
    found = function.args
    every = [*found.posonlyargs, *found.args, found.vararg, *found.kwonlyargs, found.kwarg]
    return [parameter for parameter in every if parameter]


def _stored_names(body: list[ast.stmt]) -> list[str]:
    names = (node for each in body for node in ast.walk(each) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _as_list(visited: Any) -> list[Any]:
    return visited if isinstance(visited, list) else [visited]


def summary_of(docstring: str | None) -> str:
    return " ".join((docstring or "").strip().split("\n\n")[0].split())


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, root: ast.FunctionDef, is_kernel: bool) -> None:
        self._file = file
        self._kernel = root if is_kernel else None
        self._function = root
        self._numbers = itertools.count()
        self._stores = Counter(_stored_names(root.body))
        self._stores.update(node.arg for node in ast.walk(root) if isinstance(node, ast.arg))

    def _refuse(self, node: Any, what: str) -> NoReturn:
        line = ir.Line(self._file, node.lineno)
        raise LanguageError(f"a kernel can't use {what}{ir.describe((line,))}")

    def _temporary(self) -> str:
        return f"_tw_{next(self._numbers)}"

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [each for statement in statements for each in _as_list(self.visit(statement))]

    def visit(self, node: ast.AST) -> Any:
        if type(node) in _REFUSED:
            self._refuse(node, f"`{_REFUSED[type(node)]}`")
        result = super().visit(node)
        for each in _as_list(result):
            if not hasattr(each, "lineno"):
                ast.copy_location(each, node)
        return result

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        outer, self._function = self._function, node
        decorators = [ast.unparse(each).split(".")[-1] for each in node.decorator_list]
        if node is not outer and set(decorators) - {device.__name__}:
            self._refuse(node, "a decorator")
        head: list[ast.stmt] = [_store("_tw_entered", _call(control.enter))]
        summary = summary_of(ast.get_docstring(node))
        gives = any(isinstance(each, ast.Return) and each.value for each in ast.walk(node))
        if summary and not gives and node is not self._kernel:
            head.append(ast.Expr(_call(control.comment, summary)))
        stored = set(_stored_names(node.body))
        for parameter in _parameters(node):
            name, parameter.annotation = parameter.arg, None
            head.append(_bind(name, _load(name), name in stored))
        node.args = self.visit(node.args)
        node.decorator_list, node.returns = [], None
        node.body = head + self._block(node.body)
        self._function = outer
        if node is outer:
            return [node]
        return [_hide(node.name, node.lineno), node, _bind(node.name, _load(node.name), False)]

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = self.visit(node.value) if node.value else ast.Constant(None)
        if self._function is self._kernel:
            return ast.If(_call(control.leave_kernel, value), [ast.Return()], [])
        return ast.Return(_call(control.leave, value, _load("_tw_entered")))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        # Any name may be a binding: one from an enclosing function, say.
        return _call(control.read, node) if isinstance(node.ctx, ast.Load) else node

    def _assign(
        self, target: ast.expr, value: ast.expr, loop: ast.For | None = None
    ) -> list[ast.stmt]:
        match target:
            case ast.Name(name) if loop:
                return [
                    _hide(name, loop.lineno),
                    _bind(name, value, name in _stored_names(loop.body)),
                ]
            case ast.Name(name):
                again, previous = self._stores[name] > 1, _later(_load(name))
                return [_store(name, _call(control.assign, name, value, again, previous))]
            case ast.Subscript(array, index):
                checked = _call(control.indexable, self.visit(array))
                return [ast.Assign([ast.Subscript(checked, self.visit(index), ast.Store())], value)]
            case ast.Tuple(parts) | ast.List(parts):
                names = [self._temporary() for _ in parts]
                unpacked = ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())
                statements: list[ast.stmt] = [ast.Assign([unpacked], value)]
                for part, name in zip(parts, names, strict=True):
                    statements += self._assign(part, _load(name), loop)
                return statements
        self._refuse(target, "an assignment to anything but names and elements")

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        name = self._temporary()
        statements: list[ast.stmt] = [_store(name, self.visit(node.value))]
        for target in node.targets:
            statements += self._assign(target, _load(name))
        return statements

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return self._assign(node.target, self.visit(node.value)) if node.value else [ast.Pass()]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        if isinstance(node.target, ast.Subscript):
            node.target.value = _call(control.indexable, self.visit(node.target.value))
            node.target.slice = self.visit(node.target.slice)
            node.value = self.visit(node.value)
            return [node]
        old = _call(control.read, _load(getattr(node.target, "id", "")))
        return self._assign(node.target, ast.BinOp(old, node.op, self.visit(node.value)))

    def _loop(self, over: ast.expr, body: Callable[[ast.Name], list[ast.stmt]]) -> ast.For:
        name = self._temporary()
        return ast.For(ast.Name(name, ast.Store()), over, body(_load(name)), [])

    def visit_If(self, node: ast.If) -> ast.stmt:
        return self._loop(
            _call(control.branches, self._test(node.test)),
            lambda taken: [ast.If(taken, self._block(node.body), self._block(node.orelse))],
        )

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        over = self.visit(node.iter)
        if isinstance(node.iter, ast.Call) and isinstance(over, ast.Call) and not over.keywords:
            over = _call(control.call_range, over.func, *over.args)
        loop = self._loop(
            _call(control.iterate, over),
            lambda item: self._assign(node.target, item, node) + self._block(node.body),
        )
        return [loop, *self._block(node.orelse)]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        over = _call(control.repeat, _later(self._test(node.test)))
        return [self._loop(over, lambda _: self._block(node.body)), *self._block(node.orelse)]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = (_later(self.visit(arm)) for arm in (node.body, node.orelse))
        return _call(control.choose, self._test(node.test), *arms)

    def _test(self, node: ast.expr) -> ast.expr:
        """A condition, of whose operands only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return ast.copy_location(_joined(node.op, map(self._test, node.values)), node)
        return ast.copy_location(_call(control.truth, self.visit(node)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _joined(node.op, map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call(control.negate, self._test(node.operand))
        return self.generic_visit(node)

    def _compare(self, left: ast.expr, ops: list[ast.cmpop], rest: list[ast.expr]) -> ast.expr:
        right = self.visit(rest[0])
        if len(ops) > 1:  # the operand in the middle is evaluated once
            one, other = self._temporary(), self._temporary()
            first = _comparison(_load(one), ops[0], _load(other))
            chain = _joined(ast.And(), [first, self._compare(_load(other), ops[1:], rest[1:])])
            return ast.Call(_later(chain, one, other), [left, right], [])
        return _comparison(left, ops[0], right)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        return self._compare(self.visit(node.left), node.ops, node.comparators)


def _definition(code: CodeType) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        raise LanguageError(
            f"the source of {code.co_name} can't be found; define it in a file or a notebook"
        ) from None
    indented = lines[0][0].isspace()
    tree = ast.parse("if True:\n" * indented + "".join(lines))
    ast.increment_lineno(tree, first - 1 - indented)
    definition = tree.body[0].body[0] if isinstance(tree.body[0], ast.If) else tree.body[0]
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        raise LanguageError(f"{code.co_name} is not defined by a plain `def`, or its file changed")
    return definition


@functools.cache
def _rewritten_code(code: CodeType, file: str, is_kernel: bool) -> CodeType:
    definition = _definition(code)
    _Rewriter(file, definition, is_kernel).visit(definition)
    # Inside a function with these parameters, it finds the same names in its closure as before.
    module = ast.parse(f"def outer({', '.join([_CONTROL, *code.co_freevars])}): pass")
    definition.name = "_tw_function"
    module.body[0].body = [definition]  # type: ignore[attr-defined]
    found = compile(ast.fix_missing_locations(module), file, "exec", dont_inherit=True)
    for name in ("outer", definition.name):
        found = next(each for each in found.co_consts if getattr(each, "co_name", "") == name)
    return found.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def rewritten(function: Callable[..., Any], *, is_kernel: bool) -> Callable[..., Any]:
    if not isinstance(function, FunctionType):
        raise LanguageError(f"expected a function that `def` made, not {function!r}")
    original = function.__code__
    code = _rewritten_code(original, original.co_filename, is_kernel)
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[_CONTROL] = CellType(control)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def device(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that kernels call, so that it can branch and loop on the GPU too.

    It is inlined. Its arguments and its result can be any Python objects, with values inside.
    """

    @functools.wraps(function)
    def inlined(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = rewritten(function, is_kernel=False)(*args, **kwargs)
        return result

    return inlined
