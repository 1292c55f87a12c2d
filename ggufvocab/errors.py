"""The error family. A message names the cause on its first line and the next step on its second."""


class GGUFVocabError(Exception):
    """Base of every error that input can cause."""


class SourceError(GGUFVocabError):
    """A location could not be found, opened or fetched."""


class DamagedFileError(GGUFVocabError):
    """A file's bytes break its format."""


class TruncatedFileError(DamagedFileError):
    """A file ends early."""


class WrongFormatError(DamagedFileError):
    """A file is something other than what was asked for."""


class LimitError(DamagedFileError):
    """A file is past one of the limits in docs/limits.md."""


class VocabError(GGUFVocabError):
    """A vocabulary is absent, or cannot be run, changed or converted as asked."""


class InputError(GGUFVocabError, ValueError):
    """A text, an id or an option cannot be used."""


class OutputError(GGUFVocabError):
    """A file could not be written."""


class ReferenceFailedError(GGUFVocabError):
    """A real tokenizer is not installed, would not load, or stopped."""


class GGUFVocabWarning(UserWarning):
    """Work went on, but the result may not be what was meant."""
