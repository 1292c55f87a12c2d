"""What a template's text shows without being run, and so in every branch."""

import hashlib
import re
from collections.abc import Iterator
from itertools import pairwise

from jinja2 import Environment, nodes
from jinja2.defaults import DEFAULT_NAMESPACE

from ggufvocab.chat.engines.llama_cpp import FILTER_ALIASES, FUNCTION_NAMES, LOOP_ATTRIBUTES, TESTS
from ggufvocab.chat.jobs import Gap, TemplateOutline

_TAGS = {"break", "continue", "elif", "else"} | {
    end + name for name in ("call", "filter", "for", "generation", "if", "macro", "set") for end in ("", "end")
}
_KEYWORDS = ("and", "elif", "else", "if", "in", "not", "or")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_KNOWN_ESCAPES = "ntrbfvx\\'\""
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?")
# Which argument of a filter names a test.
_TEST_ARGUMENT = {"select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}
# A request is JSON, which has no dates, so these are for callers in Python.
_OF_DATES = ("strftime", "isoformat")
_MOST_GAPS = 20


def outline(engine: Environment, source: str) -> TemplateOutline:
    tree = engine.parse(source)
    found = [Gap(line, what, True) for line, what in _unknown_syntax(engine, source)]
    found += [Gap(node.lineno, what, True) for node in tree.find_all(nodes.Node) if (what := _unknown_form(node))]
    found += [
        Gap(node.lineno, what, False)
        for node in _reachable(tree)
        for what in _unknown_functions(node, set(engine.globals))
    ]
    first_of_each = {gap.what: gap for gap in reversed(found)}
    return TemplateOutline(
        gaps=sorted(first_of_each.values(), key=lambda gap: (not gap.is_syntax, gap.line))[:_MOST_GAPS],
        literals=list(dict.fromkeys(text.encode(errors="replace").decode() for text in _literals(tree))),
        names=sorted({node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"}),
        tree=_tree_hash(tree),
    )


def _tree_hash(tree: nodes.Template) -> str:
    """Hashes the tree, once the pieces of text that a comment has cut apart are joined. The tree is changed."""
    for output in tree.find_all(nodes.Output):
        pieces: list[nodes.Expr] = []
        for node in output.nodes:
            if pieces and isinstance(node, nodes.TemplateData) and isinstance(pieces[-1], nodes.TemplateData):
                pieces[-1].data += node.data
            else:
                pieces.append(node)
        output.nodes = pieces
    return hashlib.sha256(ascii(tree).encode()).hexdigest()


def _unknown_syntax(engine: Environment, source: str) -> Iterator[tuple[int, str]]:
    tokens = [(line, kind, text.strip()) for line, kind, text in engine.lex(source) if kind != "whitespace"]
    in_call: list[bool] = []  # for each open parenthesis
    for (_, kind_before, before), (line, kind, text) in pairwise([(0, "", ""), *tokens]):
        if (kind, text) == ("operator", "("):
            in_call.append(before in (")", "]") or (kind_before == "name" and before not in _KEYWORDS))
        elif (kind, text) == ("operator", ")") and not in_call.pop() and before in ("(", ","):
            yield line, "a tuple that is empty or ends with a comma"
        elif kind == "raw_begin":
            yield line, "{% raw %}"
        elif kind_before == "block_begin" and text not in _TAGS and not text.startswith("end"):
            yield line, f"{{% {text} %}}"
        elif kind in ("block_begin", "block_end") and "+" in text:
            yield line, text
        elif kind == "string":
            yield from ((line, f"the escape \\{one}") for one in _ESCAPE.findall(text) if one not in _KNOWN_ESCAPES)
        elif kind in ("integer", "float") and not _PLAIN_NUMBER.fullmatch(text):
            yield line, f"the number {text[:20]}"


def _unknown_form(node: nodes.Node) -> str | None:
    if isinstance(node, nodes.For) and node.recursive:
        return "a recursive loop"
    if isinstance(node, nodes.FilterBlock) and node.filter.node:
        return "{% filter %} with more than one filter"
    return "the operator **" if isinstance(node, nodes.Pow) else None


def _reachable(node: nodes.Node) -> Iterator[nodes.Node]:
    """All but the code that parses arguments which came as a string: llama-server has done that already."""
    yield node
    is_string = isinstance(node, nodes.If) and isinstance(node.test, nodes.Test) and node.test.name == "string"
    parses = is_string and any(one.name in ("from_json", "fromjson") for one in node.find_all(nodes.Filter))
    for child in node.iter_child_nodes(exclude=("body",) if parses else None):
        yield from _reachable(child)


def _unknown_functions(node: nodes.Node, known_globals: set[str]) -> Iterator[str]:
    if isinstance(node, nodes.Filter):
        named = [argument.value if isinstance(argument, nodes.Const) else None for argument in node.args]
        for name in (node.name, *(named[:1] if node.name == "map" else ())):
            if isinstance(name, str) and FILTER_ALIASES.get(name, name) not in FUNCTION_NAMES:
                yield f"the filter `{name}`"
        for name in named[_TEST_ARGUMENT.get(node.name, len(named)) :][:1]:
            if isinstance(name, str) and name not in TESTS:
                yield f"the test `{name}`"
        if node.name == "format" and "%" in _text_of(node.node):
            yield "the filter `format` with % placeholders"
        if node.name == "replace" and len(node.args) > 2:
            yield "`replace` with a count"
    elif isinstance(node, nodes.Test) and node.name not in TESTS:
        yield f"the test `{node.name}`"
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        yield from _unknown_method(node.node, node.args)
    elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name):
        if node.node.name in DEFAULT_NAMESPACE.keys() - known_globals:
            yield f"the function `{node.node.name}`"
    elif isinstance(node, nodes.Getattr) and _is_loop(node.node) and node.attr not in LOOP_ATTRIBUTES:
        yield f"`loop.{node.attr}`"
    elif isinstance(node, nodes.AssignBlock) and node.filter:
        yield "{% set %} with a filter"
    elif isinstance(node, nodes.Mod) and _text_of(node.left):
        yield "`%` on a string"


def _unknown_method(method: nodes.Getattr, arguments: list[nodes.Expr]) -> Iterator[str]:
    if _is_loop(method.node) or method.attr in _OF_DATES:
        return
    if method.attr not in FUNCTION_NAMES or method.attr == "join":
        yield f"the method `.{method.attr}()`"
    elif method.attr == "replace" and len(arguments) > 2:
        yield "`replace` with a count"
    elif method.attr in ("startswith", "endswith") and any(isinstance(one, nodes.Tuple) for one in arguments):
        yield f"`.{method.attr}()` with a tuple"
    elif method.attr == "format" and "{" in _text_of(method.node).replace("{}", ""):
        yield "`.format()` with placeholders other than {}"


def _is_loop(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "loop"


def _text_of(node: nodes.Node | None) -> str:
    return node.value if isinstance(node, nodes.Const) and isinstance(node.value, str) else ""


def _literals(node: nodes.Node) -> Iterator[str]:
    """The text that can reach the prompt, which leaves out what is only searched for, compared or raised."""
    if isinstance(node, nodes.TemplateData):
        yield node.data
    elif isinstance(node, nodes.Const):
        yield _text_of(node)
    elif not isinstance(node, nodes.Compare | nodes.Test | nodes.Call | nodes.List | nodes.Tuple):
        for child in node.iter_child_nodes(exclude=("test", "args", "kwargs", "arg")):
            yield from _literals(child)
