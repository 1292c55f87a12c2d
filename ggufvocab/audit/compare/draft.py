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
        return "their algorithms differ"
    for role, in_a, in_b in ("bos", target.add_bos, draft.add_bos), ("eos", target.add_eos, draft.add_eos):
        if in_a != in_b:
            return f"only {'A' if in_a else 'B'} adds {role.upper()}"
        if in_a and target.special_ids.get(role) != draft.special_ids.get(role):
            return f"they add different {role.upper()} tokens"
    if (extra := abs(len(target.tokens) - len(draft.tokens))) > _MOST_EXTRA_TOKENS:
        return f"their sizes differ by {extra:,} tokens, and llama.cpp allows {_MOST_EXTRA_TOKENS}"
    for token, (one, other) in enumerate(zip(target.tokens, draft.tokens, strict=False)):
        if token >= _FIRST_COMPARED and one != other:
            texts = shown(one, byte_level=target.byte_level), shown(other, byte_level=draft.byte_level)
            here, there = (one, other) if texts[0] == texts[1] else texts
            return f"token {token} is {quoted(here)} in A and {quoted(there)} in B"
    return None
