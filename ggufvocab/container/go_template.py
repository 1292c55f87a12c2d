"""Reads one of Ollama's Go templates without running it: its text, its actions, and the branch that each is in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

_STRING = r""""(?:\\.|[^"\\\n])*"|`[^`]*`|'(?:\\.|[^'\\\n])*'"""
_COMMENT = r"/\*.*?\*/"
_CODE = rf"""(?!(?:-\s)?/\*)(?:{_STRING}|[^"`'])*?"""
# A dash and a space just inside the braces trim the text on that side.
_ACTION = re.compile(r"\{\{(?P<left>-\s)?" + f"(?:{_COMMENT}|(?P<action>{_CODE}))" + r"(?P<right>\s-)?\}\}", re.DOTALL)
_KEYWORD = re.compile(r"(?:if|range|with|define|block|else|end)\b")
_SPACE = " \t\r\n"


@dataclass(eq=False)
class Body:
    """The whole template, or the body of an `if`, `else`, `range` or `with`."""

    parent: Body | None = None
    loop: str | None = None  # the action that opens the nearest `range` around it
    is_for_answers: bool = True  # no condition keeps it for tools, or for another role than the assistant
    is_chained: bool = False  # opened by `else if`, so that one `end` closes its parent too
    nodes: list[Node] = field(default_factory=list)

    def inner(self, action: str, *, is_chained: bool = False) -> Body:
        """Returns the branch that `action`, such as `if .System`, opens inside this one."""
        is_for_others = ".Tool" in action or (".Role" in action and '"assistant"' not in action)
        loop = action if action.startswith("range") else self.loop
        return Body(self, loop, self.is_for_answers and not is_for_others, is_chained)


class Node(NamedTuple):
    """A piece of text, or else an action such as `if .System`."""

    text: str
    action: str
    branch: Body


class GoTemplate:
    """A parsed template. Raises ValueError if an action or a block is not closed."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.nodes: list[Node] = []
        root = branch = Body()
        for text, action in _pieces(source):
            branch = self._add(text, action, branch)
        if branch is not root:
            raise ValueError("a block has no {{ end }}")

    def _add(self, text: str, action: str, branch: Body) -> Body:
        """Adds a node to `branch`, and returns the branch that the next one belongs to."""
        keyword = found[0] if (found := _KEYWORD.match(action)) else ""
        if keyword not in ("else", "end"):
            branch.nodes.append(Node(text, action, branch))
            self.nodes.append(branch.nodes[-1])
            return branch.inner(action) if keyword else branch
        while keyword == "end" and branch.is_chained and branch.parent:
            branch = branch.parent
        if branch.parent is None:
            raise ValueError(f"an {{{{ {keyword} }}}} has no block")
        if keyword == "end":
            return branch.parent
        otherwise = replace(branch, is_for_answers=branch.parent.is_for_answers, nodes=[])
        if condition := action.removeprefix("else").strip():
            self._add("", condition, otherwise)
            return otherwise.inner(condition, is_chained=True)
        return otherwise

    def names(self) -> set[str]:
        """The fields that the actions read, in lower case: `tools` for both `.Tools` and `$.Tools`."""
        code = re.sub(_STRING, "", " ".join(node.action for node in self.nodes))
        return {name.lower() for name in re.findall(r"\.(\w+)", code)}

    def written(self) -> str:
        """All that the template can write of its own, in any branch, with a line break for each action.

        It is given once for the user and once for the assistant, since `<|{{ .Role }}|>` spells a marker.
        """
        parts = []
        for role in "user", "assistant":
            for text, action, _ in self.nodes:
                if _prints(action, "Role"):
                    parts.append(role)
                else:
                    parts.append(text or "\n".join(["", *re.findall(_STRING, action), ""]))
        return "".join(parts)

    def after_answer(self) -> str:
        """The first text that follows the assistant's words, without leading space. Empty if there is none."""
        answers = [
            index
            for index, (_, action, branch) in enumerate(self.nodes)
            if _prints(action, "Response") or (_prints(action, "Content") and branch.is_for_answers)
        ]
        if not answers:
            return ""
        answer = self.nodes[answers[-1]]
        # The branches around the answer go on after it, and an `else` of one of them does not.
        reached: set[Body] = set()
        around: Body | None = answer.branch
        while around and around.loop == answer.branch.loop:
            reached.add(around)
            around = around.parent
        previous = answer
        for node in self.nodes[answers[-1] + 1 :]:
            is_opened = node.branch.parent is previous.branch and _KEYWORD.match(previous.action)
            if is_opened and previous.branch in reached and node.branch.is_for_answers:
                reached.add(node.branch)
            if node.branch in reached and node.text.strip():
                return node.text.lstrip()
            previous = node
        return ""

    def has_thinking_tags(self) -> bool:
        """Whether Ollama finds tags for thinking: text at both ends of a branch that reads a message's `.Thinking`."""
        opening = closing = ""
        for _, action, branch in self.nodes:
            if _reads(action, "Thinking") and _reads(branch.loop or "", "Messages"):
                opening = (branch.nodes[0].text or opening).strip()
                closing = (branch.nodes[-1].text or closing).strip()
        return bool(opening and closing)


def _pieces(source: str) -> Iterator[tuple[str, str]]:
    """Yields (text, "") and ("", action) in order, without comments and the space that the actions trim."""
    position, trims = 0, False
    while True:
        start = source.find("{{", position)
        found = _ACTION.match(source, start) if start >= 0 else None
        if start >= 0 and not found:
            raise ValueError("an action has no closing }}")
        text = source[position:start] if found else source[position:]
        if trims:
            text = text.lstrip(_SPACE)
        if found and found["left"]:
            text = text.rstrip(_SPACE)
        if text:
            yield text, ""
        if not found:
            return
        if action := (found["action"] or "").strip():
            yield "", action
        position, trims = found.end(), bool(found["right"])


def _prints(action: str, name: str) -> bool:
    """Whether the action only prints this field, as `.Content` and `$message.Content` do."""
    return bool(re.fullmatch(rf"(\$\w*)?\.{name}", action))


def _reads(action: str, name: str) -> bool:
    """Whether the action reads this field of the dot. Ollama does not count `$.Messages` as `.Messages`."""
    return bool(re.search(rf"(?<![\w$)])\.{name}\b", action))
