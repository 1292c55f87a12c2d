"""GPT-2's alphabet, in which each of the 256 bytes is one visible character."""

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = {byte: 0x100 + index for index, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}

LETTERS = "".join(chr(_SHIFTED.get(byte, byte)) for byte in range(256))
_TO_LATIN1 = {ord(letter): byte for byte, letter in enumerate(LETTERS)} | dict.fromkeys(_SHIFTED, 0xFFFD)


def from_letters(text: bytes) -> bytes | None:
    """The bytes that `text` spells, or None if it has a character outside the alphabet."""
    try:
        return text.decode().translate(_TO_LATIN1).encode("latin-1")
    except UnicodeError:
        return None
