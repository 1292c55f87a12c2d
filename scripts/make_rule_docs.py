"""Write docs/rules.md from the rules of `check`."""

from pathlib import Path

from ggufvocab.audit.check.rules import GROUPS, RULES

PAGE = Path(__file__).parent.parent / "docs/rules.md"
INTRODUCTION = """\
# Rules of `check`

<!-- Made by scripts/make_rule_docs.py from ggufvocab/audit/check/rules. Edit the rules, then run it. -->

`--select` and `--ignore` take codes, beginnings of codes and names. `ggufvocab check --explain CODE` prints a rule's
entry. Codes and names never change. [Checking and repairing](repair.md) explains the severities and the repairs.
"""


def page() -> str:
    lines = [INTRODUCTION, "| Code | Name | Severity | Finds |", "|---|---|---|---|"]
    for rule in RULES:
        link = f"[{rule.name}](#{rule.code.lower()}-{rule.name})"
        lines.append(f"| {rule.code} | {link} | {rule.severity} | {rule.explanation.splitlines()[0]} |")
    for letter, (title, _) in GROUPS.items():
        lines += ["", f"## {title}"]
        for rule in RULES:
            if rule.code.startswith(letter):
                lines += ["", f"### {rule.code} {rule.name}", "", rule.explanation]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
