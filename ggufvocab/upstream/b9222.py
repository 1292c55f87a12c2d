"""llama.cpp's build 9222, of May 2026, as it differs from the release after it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType

from ggufvocab.fields import KEYS, ValueType
from ggufvocab.patterns.known import ASCII_CASES
from ggufvocab.upstream import first_builds
from ggufvocab.upstream.f5e6915 import RELEASE as NEXT
from ggufvocab.upstream.first_builds import FirstBuild
from ggufvocab.upstream.release import Faults, Pretokenizer

_BUILD = 9222


def _known(names: Iterable[str], table: Mapping[str, FirstBuild]) -> list[str]:
    """Those of the next release's names that this build has too."""
    return [name for name in names if name not in table or table[name].number <= _BUILD]


_OLDER_SPELLINGS = (
    # A combining mark is no part of a word, so Indic and Thai words are cut at their vowel signs.
    (ASCII_CASES[0], r"[^\P{L}a-z]"),
    (ASCII_CASES[1], r"[^\P{L}A-Z]"),
    # Its class of symbols lacks the tilde.
    (r"[\p{P}\p{S}]", r"(?:\p{P}|[^\P{S}~])"),
    (r"[^\r\n\p{L}\p{P}\p{S}]", r"(?:~|[^\r\n\p{L}\p{P}\p{S}])"),
)


def _with_older_patterns(row: Pretokenizer) -> Pretokenizer:
    patterns = row.patterns
    for newer, older in _OLDER_SPELLINGS:
        patterns = tuple(pattern.replace(newer, older) for pattern in patterns)
    return replace(row, patterns=patterns)


_ROWS = {
    name: _with_older_patterns(NEXT.pretokenizers[name])
    for name in _known(NEXT.pretokenizers, first_builds.PRETOKENIZERS)
}
_ROWS["pixtral"] = replace(_ROWS["llama-bpe"], published=_ROWS["pixtral"].published)
_ROWS["glm4"] = _ROWS["chatglm-bpe"]
_CLEAN_SPACES = ("lfm2", "dbrx", "chatglm-bpe", "glm4", "exaone4", "gemma4")
_ROWS |= {name: replace(_ROWS[name], clean_spaces=True) for name in _CLEAN_SPACES}

_UNREAD = {KEYS[name].name for name, first in first_builds.SETTINGS.items() if first.number > _BUILD}
_FAMILIES = (
    *("Ministral 3", "gpt-oss", "Functionary 3.2", "Kimi K2", "LFM2", "LFM2.5", "GigaChat 3", "DeepSeek V3.2"),
    *("Gemma 4", "Nemotron Nano 2", "Granite 3.3", "QwQ and R1"),
)
_families = {name: NEXT.server.families[name] for name in _FAMILIES}
_families["LFM2"] = _families["LFM2"]._replace(adjustment=None)
_families["LFM2.5"] = _families["LFM2.5"]._replace(has=("List of tools: [",), adjustment=None)

RELEASE = NEXT._replace(
    name="b9222",
    build=_BUILD,
    keys=NEXT.keys - _UNREAD,
    # It does not look at the type of these arrays, and takes their bits as they are.
    other_item_types=MappingProxyType({**NEXT.other_item_types, KEYS["types"].name: ValueType.UINT32}),
    models=MappingProxyType({name: NEXT.models[name] for name in _known(NEXT.models, first_builds.MODELS)}),
    pretokenizers=MappingProxyType(_ROWS),
    role_spellings=MappingProxyType(
        {
            role: tuple(spelling for spelling in spellings if not spelling.startswith("<|plamo:"))
            for role, spellings in NEXT.role_spellings.items()
        }
    ),
    stop_spellings=tuple(_known(NEXT.stop_spellings, first_builds.STOP_SPELLINGS)),
    stop_exceptions=(NEXT.stop_exceptions[0], NEXT.stop_exceptions[1]._replace(groups=(("<|tool_response>",),))),
    stripping=tuple(
        rule._replace(triggers=tuple(trigger for trigger in rule.triggers if trigger != ("pre", "mmbert")))
        for rule in NEXT.stripping
    ),
    architectures=frozenset(_known(NEXT.architectures, first_builds.ARCHITECTURES)),
    tensor_types=MappingProxyType(
        {
            number: block
            for number, block in NEXT.tensor_types.items()
            if _known([str(number)], first_builds.TENSOR_TYPES)
        }
    ),
    server=NEXT.server._replace(
        built_in_templates=NEXT.server.built_in_templates - {"granite-4.1", "hunyuan-vl"} | {"hunyuan-ocr"},
        families=MappingProxyType(_families),
        trims_messages_for=(),
        controls_reasoning=False,
        probes_twice=False,
        tools_in_probe=(None,),
        missing_functions=frozenset(
            {"string.format", "list.sum", "list.min", "list.max", "list.unique", "mapping.list", "tojson.sort_keys"}
        ),
    ),
    faults=Faults(decompose="first", drop_marks="none", misreads_integer_scores=True, never_adds_for=("plamo2",)),
    converter_templates=MappingProxyType({}),
)
