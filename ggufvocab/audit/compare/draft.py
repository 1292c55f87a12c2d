"""Whether llama.cpp takes one model as another's draft, for speculative decoding.

This is its `common_speculative_are_compatible`. It looks at no merge, score or pre-tokenizer, since the two models
exchange ids and never text.
"""

from ggufvocab.dialects.loaded import Loaded
from ggufvocab.escape import quoted
from ggufvocab.spelling import shown

_MOST_EXTRA_TOKENS = 128
_FIRST_COMPARED = 5
_VOCAB_TYPES = {"hybriddna": "bpe"}  # where llama.cpp's type is not our algorithm


def draft_obstacle(target: Loaded, draft: Loaded) -> str | None:
    """The first reason to refuse `draft`, as a clause that calls the target A and the draft B."""
    for name, loaded in ("A", target), ("B", draft):
        if loaded.refusals:
            return f"llama.cpp cannot load {name}"
    if len({_VOCAB_TYPES.get(loaded.algorithm, loaded.algorithm) for loaded in (target, draft)}) > 1:
        return f"A is {target.algorithm_name} and B is {draft.algorithm_name}"
    for role, in_a, in_b in ("bos", target.add_bos, draft.add_bos), ("eos", target.add_eos, draft.add_eos):
        if in_a != in_b:
            return f"only {'A' if in_a else 'B'} adds {role.upper()}"
        here, there = target.special_ids.get(role, "none"), draft.special_ids.get(role, "none")
        if in_a and here != there:
            return f"the {role.upper()} that is added is {here} in A and {there} in B"
    if (extra := abs(len(target.tokens) - len(draft.tokens))) > _MOST_EXTRA_TOKENS:
        larger = "A" if len(target.tokens) > len(draft.tokens) else "B"
        return f"{larger} has {extra:,} more tokens, and llama.cpp allows {_MOST_EXTRA_TOKENS}"
    for token, (one, other) in enumerate(zip(target.tokens, draft.tokens, strict=False)):
        if token >= _FIRST_COMPARED and one != other:
            texts = shown(one, byte_level=target.byte_level), shown(other, byte_level=draft.byte_level)
            texts = (one, other) if texts[0] == texts[1] else texts
            return f"token {token} is {quoted(texts[0])} in A and {quoted(texts[1])} in B"
    return None
