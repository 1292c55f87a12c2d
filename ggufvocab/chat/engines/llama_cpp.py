"""Jinja2, bent to give what llama.cpp's own engine gives.

Jinja2 parses and runs the template. What is replaced is the handling of values, where llama.cpp is now more lenient
(`"a" + none`, `list.append`) and now stricter (a loop over a string, `mapping | default`). It has one table of
functions for each kind of value, which serves for filters and methods alike: `x | upper` is `x.upper()`.
"""

import operator
import string
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from jinja2 import Template, Undefined, filters, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment, safe_range
from jinja2.visitor import NodeTransformer

from ggufvocab.chat.engines.hf import decline, to_json

LOOP_ATTRIBUTES = ("index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem")
# These look at everything inside a value, or hand it all to the template.
_READ_ALL = ("tojson", "string", "items", "values", "dictsort")

Function = Callable[..., Any]


class EngineError(Exception):
    """llama.cpp's engine raises here. The message is a clause."""


class Namespace(dict[str, Any]):
    """A mapping with no methods."""


def kind_of(value: Any) -> str:
    return "undefined" if isinstance(value, Undefined) else _KINDS.get(type(value), "function")


def is_null(value: Any) -> bool:
    return value is None or isinstance(value, Undefined)


def as_string(value: Any) -> str:
    """The value where a string is needed, as in `"a" + value`."""
    if isinstance(value, float):
        digits = f"{value:f}".rstrip("0")
        return digits + "0" if digits.endswith(".") else digits
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_repr(key)}: {_repr(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_repr, value))
        if isinstance(value, list):
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"
    return str(value)


def printed(value: Any) -> str:
    """What `{{ value }}` writes: a list's items with nothing between them, and nothing for none or a mapping."""
    if isinstance(value, list | tuple):
        return "".join(map(printed, value))
    return as_string(value) if isinstance(value, str | int | float) else ""


def contains(item: Any, whole: Any) -> bool:
    if isinstance(whole, Undefined):
        return False
    if whole is None or isinstance(item, Undefined):
        raise EngineError(f"`in` cannot look for {kind_of(item)} in {kind_of(whole)}")
    return item in whole


def utf8(text: str) -> bytes:
    """A string as bytes, in which the engine counts, indexes and slices it."""
    return text.encode(errors="surrogateescape")


def function_for(name: str, value: Any) -> Function | None:
    return _FUNCTIONS[name] if name in NAMES_BY_KIND.get(kind_of(value), ()) else None


def apply_filter(value: Any, name: str, /, *arguments: Any, **options: Any) -> Any:
    own_name = FILTER_ALIASES.get(name, name)
    if own_name in _TAKE_ANY_AS_STRING and not isinstance(value, Undefined):
        value = as_string(value)
    if not function_for(own_name, value):
        only = f" for {kind_of(value)} values" if own_name in FUNCTION_NAMES else ""
        raise EngineError(f"there is no filter `{name}`{only}")
    if is_null(value) and own_name in _OF_NOTHING:
        return _OF_NOTHING[own_name]()
    return _FUNCTIONS[own_name](value, *arguments, **options)


def apply_test(value: Any, name: str, /, *arguments: Any) -> bool:
    if name not in TESTS:
        raise EngineError(f"there is no test `{name}`")
    return bool(TESTS[name](value, *arguments))


def _repr(value: Any) -> str:
    if isinstance(value, str):
        return to_json(value) if "'" in value else f"'{value}'"
    return as_string(value)


def _on_bytes(method: Callable[[bytes], bytes]) -> Function:
    """A function that changes the case of a string's bytes, and so only that of ASCII letters."""
    return lambda text: method(utf8(text)).decode(errors="surrogateescape")


def _stripping(method: Callable[[str, str], str]) -> Function:
    return lambda text, chars=None: method(text, string.whitespace if is_null(chars) else chars)


def _with_one_string(method: Callable[[str, str], bool]) -> Function:
    def test(text: str, part: Any) -> bool:
        if not isinstance(part, str):
            raise EngineError(f"`{method.__name__}` takes one string")
        return method(text, part)

    return test


def _slice(value: Any, *bounds: int | None) -> Any:
    part = slice(*bounds)
    return utf8(value)[part].decode(errors="surrogateescape") if isinstance(value, str) else value[part]


def _replace(text: str, old: str, new: str, count: int = -1) -> str:
    if count > 0:
        raise EngineError("`replace` takes no count")
    return text.replace(old, new)


def _format(text: str, *values: Any) -> str:
    first, *rest = text.split("{}")
    if any("{" in part for part in (first, *rest)):
        raise EngineError("`format` knows only the plain placeholder {}")
    return first + "".join(as_string(values[at]) + part for at, part in enumerate(rest))


def _default(value: Any, other: Any = "", boolean: bool = False) -> Any:
    return other if is_null(value) or (boolean and not value) else value


def _attribute(item: Any, path: Any, default: Any = Undefined()) -> Any:  # noqa: B008
    try:
        keys = [int(key) if key.isdigit() else key for key in str(path).split(".")]
        return item if path is None else reduce(operator.getitem, keys, item)
    except (LookupError, TypeError):
        return default


def _join(items: Any, d: Any = "", attribute: Any = None) -> str:
    parts = [_attribute(item, attribute) for item in items]
    if isinstance(items, str | dict) or any(kind_of(part) not in ("string", "integer", "float") for part in parts):
        raise EngineError("`join` works only as a filter on a list of strings and numbers")
    return as_string(d).join(map(as_string, parts))


def _map(items: Any, *call: Any, **options: Any) -> list[Any]:
    if call:
        return [apply_filter(item, *call, **options) for item in items]
    return [_attribute(item, options["attribute"], options.get("default", Undefined())) for item in items]


def _select(items: Any, attribute: Any, *test: Any, keep: bool) -> list[Any]:
    passes: Function = apply_test if test else bool
    return [item for item in items if passes(_attribute(item, attribute), *test) == keep]


def _sort(items: Any, reverse: bool = False, case_sensitive: bool = True, attribute: Any = None) -> list[Any]:
    """The items in order. llama.cpp ignores `case_sensitive`, here and in the functions below."""
    return sorted(items, key=lambda item: _attribute(item, attribute), reverse=reverse)


def _dictsort(mapping: Any, case_sensitive: bool = True, by: str = "key", reverse: bool = False) -> dict[Any, Any]:
    return dict(filters.do_dictsort(mapping, True, "value" if by == "value" else "key", reverse))


def _unique(items: Any, case_sensitive: bool = True, attribute: Any = None) -> list[Any]:
    keys = [_attribute(item, attribute) for item in items]
    return [item for at, item in enumerate(items) if keys.index(keys[at]) == at]


def _extreme(pick: Function, items: Any, case_sensitive: bool = True, attribute: Any = None) -> Any:
    return pick(items, key=lambda item: _attribute(item, attribute), default=Undefined())


_KINDS: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "float",
    bool: "boolean",
    list: "list",
    tuple: "list",
    dict: "mapping",
    Namespace: "namespace",
    type(None): "none",
}
_FUNCTIONS: dict[str, Function] = {
    "abs": abs,
    "append": lambda items, item: items.append(item) or items,
    "capitalize": _on_bytes(bytes.capitalize),
    "default": _default,
    "dictsort": _dictsort,
    "endswith": _with_one_string(str.endswith),
    "first": lambda items: items[0] if items else Undefined(),
    "float": filters.do_float,
    "format": _format,
    "get": dict.get,
    "indent": filters.do_indent,
    "int": filters.do_int,
    "items": lambda mapping: list(mapping.items()),
    "join": _join,
    "keys": list,
    "last": lambda items: items[-1] if items else Undefined(),
    "length": lambda value: len(utf8(value) if isinstance(value, str) else value),
    "list": list,
    "lower": _on_bytes(bytes.lower),
    "lstrip": _stripping(str.lstrip),
    "map": _map,
    "max": partial(_extreme, max),
    "min": partial(_extreme, min),
    "pop": list.pop,
    "reject": lambda items, *test: _select(items, None, *test, keep=False),
    "rejectattr": partial(_select, keep=False),
    "replace": _replace,
    "reverse": lambda items: items[::-1],
    "rsplit": str.rsplit,
    "rstrip": _stripping(str.rstrip),
    "safe": str,
    "select": lambda items, *test: _select(items, None, *test, keep=True),
    "selectattr": partial(_select, keep=True),
    "slice": _slice,
    "sort": _sort,
    "split": str.split,
    "startswith": _with_one_string(str.startswith),
    "string": lambda value: str(value) if isinstance(value, float) else as_string(value),
    "strip": _stripping(str.strip),
    "sum": lambda items, attribute=None, start=0: sum((_attribute(item, attribute) for item in items), start),
    "title": _on_bytes(bytes.title),
    "tojson": to_json,
    "unique": _unique,
    "upper": _on_bytes(bytes.upper),
    "values": lambda mapping: list(mapping.values()),
}
_SCALAR = "default float int safe string tojson"
_SELECTING = "map reject rejectattr select selectattr unique"
_CASES = "capitalize lower title upper"
NAMES_BY_KIND = {
    kind: frozenset(names.split())
    for kind, names in {
        "integer": f"{_SCALAR} abs",
        "float": f"{_SCALAR} abs",
        "boolean": _SCALAR,
        "string": f"{_SCALAR} {_CASES} endswith format indent join length lstrip replace rsplit rstrip slice split "
        "startswith strip",
        "list": f"{_SELECTING} append default first join last length list max min pop reverse slice sort string sum "
        "tojson",
        "mapping": "dictsort get items join keys length list string tojson values",
        "none": f"{_SELECTING} default items safe string tojson",
        "undefined": f"{_SELECTING} {_CASES} default first items join last length list max min replace reverse safe "
        "sort string strip sum",
    }.items()
}
FUNCTION_NAMES = frozenset(_FUNCTIONS)
FILTER_ALIASES = {"count": "length", "d": "default", "trim": "strip"}
_TAKE_ANY_AS_STRING = frozenset(f"{_CASES} replace strip".split())
# What none and undefined give, where they have the function at all.
_OF_NOTHING: dict[str, Function] = {
    **dict.fromkeys(f"{_SELECTING} items reverse".split(), list),
    **dict.fromkeys(_TAKE_ANY_AS_STRING, str),
}


def _is(*kinds: str) -> Function:
    return lambda value: kind_of(value) in kinds


TESTS: dict[str, Function] = {
    **{kind: _is(kind) for kind in ("boolean", "float", "integer", "none", "string", "undefined")},
    **dict.fromkeys(("iterable", "sequence"), _is("string", "list", "mapping", "namespace", "undefined")),
    **dict.fromkeys(("eq", "equalto"), operator.eq),
    **dict.fromkeys(("gt", "greaterthan"), operator.gt),
    **dict.fromkeys(("lt", "lessthan"), operator.lt),
    "callable": _is("function"),
    "defined": lambda value: not isinstance(value, Undefined),
    "divisibleby": lambda value, divisor: value % divisor == 0,
    "even": lambda value: value % 2 == 0,
    "false": lambda value: value is False,
    "ge": operator.ge,
    "in": lambda item, whole: item in whole,
    "lower": str.islower,
    "mapping": _is("mapping", "namespace"),
    "ne": operator.ne,
    "number": _is("integer", "float"),
    "odd": lambda value: value % 2 == 1,
    "sameas": operator.is_,
    "test": lambda name: name in TESTS,
    "true": lambda value: value is True,
    "upper": str.isupper,
}


class _Generation(Extension):
    """`{% generation %}` means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class LlamaJinja(SandboxedEnvironment):
    """A template gets no attribute of any Python object: only keys, items and the functions of `_FUNCTIONS`."""

    intercepted_binops = frozenset({"+", "%"})
    missing_functions = frozenset[str]()  # in an older release, such as "list.sum"

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_Generation, loopcontrols],
            finalize=printed,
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
            "in": contains,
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
            if isinstance(obj, str) and 0 <= argument < len(utf8(obj)):
                found = apply_filter(obj, "slice", argument, argument + 1)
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
        if f"{kind_of(value)}.{name}" in self.missing_functions:
            raise EngineError(f"this release has no `{name}` for {kind_of(value)} values")
        for option in options:
            if options[option] and f"{name}.{option}" in self.missing_functions:
                raise EngineError(f"this release has no option `{option}` for `{name}`")
        if name == "selectattr":
            self._note(value, "indexed")
        elif name in _READ_ALL and self._watched is not None and str(self._watched) in str(value):
            self.uses.add("read")
        return apply_filter(value, name, *arguments, **options)

    def _test(self, value: Any, name: str, /, *arguments: Any) -> bool:
        self._note(value, f"is {name}")
        return apply_test(value, name, *arguments)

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
        return "".join("" if is_null(operand) else as_string(operand) for operand in (left, right))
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
