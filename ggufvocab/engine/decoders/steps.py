"""Hugging Face's decoders in plain Python: each takes a list of texts and gives one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ggufvocab.recipe import decode
from ggufvocab.spelling import byte_of, from_letters


def _unspaced(*texts: str) -> tuple[tuple[str, str], ...]:
    return tuple((text, text.strip()) for text in texts)


CLEANUPS = {
    "llama.cpp": _unspaced(" ?", " !", " .", " ,", " ' ", " 's", " 'm", " 're", " 've"),
    "transformers": _unspaced(" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"),
}
_WORDPIECE_CLEANUP = (*CLEANUPS["transformers"][:7], (" do not", " don't"), *CLEANUPS["transformers"][7:])
# What these make of a text depends only on whether it is the first.
BY_TOKEN = (decode.DecodeReplace, decode.DecodeMetaspace, decode.DecodeWordPiece, decode.DecodeStrip)


def decoded(steps: Iterable[decode.Decoder], texts: list[str]) -> list[str]:
    for step in steps:
        texts = list(_run(step, texts))
    return texts


def token_text(step: decode.Decoder, text: str, *, is_first: bool) -> str:
    """For the steps in `BY_TOKEN`."""
    match step:
        case decode.DecodeReplace() if step.pattern.is_regex or not step.pattern.text:
            from ggufvocab.patterns.regex_words import substitute

            return substitute(step.pattern, step.content, text)
        case decode.DecodeReplace():
            return text.replace(step.pattern.text, step.content)
        case decode.DecodeMetaspace():
            return text.replace(step.replacement, "" if is_first and step.drop_first else " ")
        case decode.DecodeWordPiece():
            if not is_first:
                text = text.removeprefix(step.prefix) if text.startswith(step.prefix) else " " + text
            return _cleaned(text, _WORDPIECE_CLEANUP if step.cleanup else ())
        case decode.DecodeStrip():
            start = min(step.start, len(text) - len(text.lstrip(step.content)))
            return text[start : max(len(text) - step.stop, len(text.rstrip(step.content)))]
    raise TypeError(step)


def _run(step: decode.Decoder, texts: list[str]) -> Iterable[str]:
    match step:
        case decode.Join():
            return [step.separator.join(texts)]
        case decode.DecodeByteLevel():
            return [b"".join(from_letters(data) or data for data in map(str.encode, texts)).decode(errors="replace")]
        case decode.DecodeByteFallback():
            return _from_byte_tokens(texts)
        case decode.DecodeBpe():
            return (text.replace(step.suffix, " " * (at < len(texts) - 1)) for at, text in enumerate(texts))
        case decode.DecodeCtc():
            kept = (text.replace(step.pad, "") for text, _ in groupby(texts))
            if step.cleanup:
                kept = (_cleaned(text, _WORDPIECE_CLEANUP).replace(step.delimiter, " ") for text in kept)
            return filter(None, kept)
        case decode.CleanSpaces():
            return [_cleaned("".join(texts), CLEANUPS[step.rules] if step.on else ())]
    return (token_text(step, text, is_first=not at) for at, text in enumerate(texts))


def _from_byte_tokens(texts: list[str]) -> Iterator[str]:
    for are_bytes, group in groupby(texts, lambda text: byte_of(text.encode()) is not None):
        if not are_bytes:
            yield from group
            continue
        run = bytes(byte_of(text.encode()) or 0 for text in group)
        try:
            yield run.decode()
        except UnicodeDecodeError:
            yield from "\ufffd" * len(run)


def _cleaned(text: str, rules: Sequence[tuple[str, str]]) -> str:
    for old, new in rules:
        text = text.replace(old, new)
    return text
