"""Jinja2, bent to give what llama.cpp f5e6915's own engine gives.

Jinja2 parses and runs the template. What is replaced is the handling of values, where llama.cpp is now more lenient
(`"a" + none`, `list.append`) and now stricter (a loop over a string, `mapping | default`).
"""

from functools import partial, reduce
from typing import Any

from jinja2 import Template, Undefined, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.visitor import NodeTransformer

from ggufvocab.chat.engines import values
from ggufvocab.chat.engines.hf import decline, to_json
from ggufvocab.chat.engines.values import EngineError, Namespace, as_string, function_for, is_null, kind_of

LOOP_ATTRIBUTES = ("index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem")
# These look at everything inside a value, or hand it all to the template.
_READ_ALL = ("tojson", "string", "items", "values", "dictsort")


class _Generation(Extension):
    """`{% generation %}` means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Engine(SandboxedEnvironment):
    """A template gets no attribute of any Python object: only keys, items and the functions of `values`."""

    intercepted_binops = frozenset({"+", "%"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, loopcontrols],
            finalize=values.printed,
            optimized=False,
        )
        self.globals = {
            "raise_exception": decline,
            "dict": dict,
            "namespace": Namespace,
            "range": lambda *bounds: list(safe_range(*bounds)),
            "tojson": to_json,
        }
        self.binop_table |= {"+": _add, "%": _remainder}
        self.filters = {
            "filter": self._filter,
            "test": self._test,
            "loop": self._loop,
            "unpack": lambda value: list(value.items()) if isinstance(value, dict) else value,
            "concatenate": lambda *operands: reduce(_add, operands),
            "in": values.contains,
            "assign": _assign,
        }
        self.watch(None)

    def template(self, source: str) -> Template:
        tree = _Rerouting().visit(self.parse(source))
        return self.from_string(tree.set_environment(self))

    def watch(self, value: Any) -> None:
        """From now on, `uses` gathers what is done with `value`. llama.cpp learns so what a template supports."""
        self._watched = value
        self.uses: set[str] = set()

    def getattr(self, obj: Any, attribute: str) -> Any:
        if function_for(attribute, obj):
            return partial(self._filter, obj, attribute)
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found: Any = self.undefined(obj=obj, name=argument)
        if isinstance(argument, Undefined):
            return found
        if isinstance(obj, partial):
            raise EngineError(f"`{obj.args[1]}` is a method here, which has no `{argument}`")
        if isinstance(obj, dict) and argument in obj:
            found = obj[argument]
        elif isinstance(obj, LoopContext) and argument in LOOP_ATTRIBUTES:
            found = getattr(obj, argument)
        elif isinstance(argument, int):
            self._note(obj, "indexed")
            if isinstance(obj, str) and 0 <= argument < len(values.utf8(obj)):
                found = values.apply_filter(obj, "slice", argument, argument + 1)
            elif isinstance(obj, list | tuple) and -len(obj) <= argument < len(obj):
                found = obj[argument]
        elif function_for(argument, obj):
            found = partial(self._filter, obj, argument)
        elif str(argument).startswith("__") and hasattr(obj, argument):
            raise SecurityError(f"access to the attribute {argument!r} is unsafe")
        self._note(found, "read")
        return found

    def call(self, context: Context, callee: Any, /, *arguments: Any, **options: Any) -> Any:
        if isinstance(callee, Undefined):
            name, owner = callee._undefined_name, kind_of(callee._undefined_obj)
            what = f"function `{name}`" if owner == "function" else f"method `{name}` for {owner} values"
            raise EngineError(f"there is no {what}")
        return super().call(context, callee, *arguments, **options)

    def _filter(self, value: Any, name: str, /, *arguments: Any, **options: Any) -> Any:
        if name == "selectattr":
            self._note(value, "indexed")
        elif name in _READ_ALL and self._watched is not None and str(self._watched) in str(value):
            self.uses.add("read")
        return values.apply_filter(value, name, *arguments, **options)

    def _test(self, value: Any, name: str, /, *arguments: Any) -> bool:
        self._note(value, f"is {name}")
        return values.apply_test(value, name, *arguments)

    def _loop(self, value: Any) -> Any:
        self._note(value, "indexed")
        if not isinstance(value, list | tuple | dict | Undefined):
            raise EngineError(f"`for` cannot loop over {kind_of(value)} values")
        return value.copy() if isinstance(value, list | dict) else value  # the body may append to it

    def _note(self, value: Any, use: str) -> None:
        if self._watched is not None and value == self._watched:
            self.uses.add(use)


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return "".join("" if is_null(one) else as_string(one) for one in (left, right))
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return [*left, *right]
    if {kind_of(left), kind_of(right)} <= {"integer", "float"}:
        return left + right
    raise EngineError(f"{kind_of(left)} and {kind_of(right)} values cannot be added")


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        raise EngineError("`%` does not format strings")
    return left % right


def _assign(mapping: Any, key: str, value: Any) -> None:
    if not isinstance(mapping, dict):
        raise EngineError(f"`set` cannot give {kind_of(mapping)} values an attribute")
    mapping[key] = value


class _Rerouting(NodeTransformer):
    """Turns what Jinja2 has no hook for into calls of the engine's filters."""

    def visit_Filter(self, node: nodes.Filter | nodes.Test) -> nodes.Node:
        self.generic_visit(node)
        name = "filter" if isinstance(node, nodes.Filter) else "test"
        arguments = [nodes.Const(node.name), *node.args]
        return nodes.Filter(node.node, name, arguments, node.kwargs, node.dyn_args, node.dyn_kwargs, lineno=node.lineno)

    visit_Test = visit_Filter

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _through("loop", node.iter)
        if isinstance(node.target, nodes.Tuple):
            node.iter = _through("unpack", node.iter)
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _through("concatenate", *map(self.visit, node.nodes))

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) > 1 or node.ops[0].op not in ("in", "notin"):
            return node
        found = _through("in", node.expr, node.ops[0].expr)
        return found if node.ops[0].op == "in" else nodes.Not(found, lineno=node.lineno)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.arg, nodes.Slice):
            return node
        bounds = (bound or nodes.Const(None) for bound in (node.arg.start, node.arg.stop, node.arg.step))
        return _through("filter", node.node, nodes.Const("slice"), *bounds)

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.target, nodes.NSRef):
            return node
        owner = nodes.Name(node.target.name, "load", lineno=node.lineno)
        return nodes.ExprStmt(_through("assign", owner, nodes.Const(node.target.attr), node.node), lineno=node.lineno)


def _through(name: str, first: nodes.Node, *rest: nodes.Node) -> nodes.Filter:
    return nodes.Filter(first, name, list(rest), [], None, None, lineno=first.lineno)
