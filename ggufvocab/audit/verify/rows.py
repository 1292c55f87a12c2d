"""The phase of `verify` that reads rows: the rules on them, and a comparison with the rows of the source's weights."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ggufvocab.audit import kinds
from ggufvocab.audit.check.checker import diagnose
from ggufvocab.audit.check.rules import rules_named
from ggufvocab.audit.check.rules.rows import markers_of
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.rows import ROUNDING, SOURCE_BYTES, Ids, Rows, length, spread_ids, unit
from ggufvocab.audit.session import Session
from ggufvocab.container.rows import Floats, Matrix, UncheckedError
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.dialects import source_runtime
from ggufvocab.formats.safetensors import uncompared
from ggufvocab.vocab import Vocab

# What people change on purpose when they fine-tune.
TUNED = (kinds.EXTRA_TOKENS, kinds.CHANGED_TOKENS, kinds.SPECIAL_ID, kinds.CHAT_TEMPLATE)
_OWN_FOLDER = "Give the folder or Hub name that the file was converted from."
_FEWEST_ROWS = 4


class Comparison:
    """One of a file's matrices beside the source's. Raises `UncheckedError` if the two cannot be compared."""

    def __init__(self, session: Session, rows: Rows, matrix: Matrix, location: str) -> None:
        if matrix.type not in ROUNDING:
            raise uncompared(f"the error of {matrix.type} is not known")
        if matrix != rows.input and rows.vocab.get("architecture") == "bailingmoe":
            raise uncompared(f"the converter may have normalized {matrix.name}")
        self._rows, self.matrix, self.source = rows, matrix, session.weights(location).counterpart(matrix)
        self.size = min(rows.size, self.source.height)
        # The source alone decides how many rows are read, so that all quants are compared with the same ones.
        self.room = session.rows.affordable(256, 2 * self.source.row_bytes * len(rows.matrices), SOURCE_BYTES)
        if self.room < 2 * _FEWEST_ROWS:
            raise uncompared("they are too wide to sample, and `--rows all` has no limit")
        self.sample = spread_ids(self.size, self.room // 2)
        self._usual, self.tolerance = (1.25 * error + 0.003 for error in ROUNDING[matrix.type])
        self._scale = self._floor = 1.0
        if self.source.width == matrix.width:
            ours, theirs = length(self.ours(self.sample)), length(self.theirs(self.sample))
            ratio = float(np.median(ours / np.maximum(theirs, 1e-30)))
            self._scale = ratio if ratio and not 0.8 < ratio < 1.25 else 1  # some converters multiply the whole matrix
            self._floor = max(0.05 * float(np.median(theirs)), 1e-30)  # quantization rounds a tiny row to zero

    def ours(self, ids: Ids) -> Floats:
        return np.nan_to_num(self._rows.reader.rows(self.matrix, ids), posinf=0, neginf=0) / self._scale

    def theirs(self, ids: Ids) -> Floats:
        return np.nan_to_num(self._rows.reader.rows(self.source, ids), posinf=0, neginf=0)

    def errors(self, ids: Ids) -> Floats:
        """How far each row is from the source's, as a share of its length. Cosines would not do: all may be near 1."""
        theirs = self.theirs(ids)
        errors: Floats = length(self.ours(ids) - theirs) / np.maximum(length(theirs), self._floor)
        return errors

    def is_same_checkpoint(self) -> bool:
        return self.source.width == self.matrix.width and bool(np.median(self.errors(self.sample)) <= self._usual)

    def is_same_model(self) -> bool:
        """Whether the rows point the same ways as the source's, as they still do after more training."""
        if self.source.width != self.matrix.width:
            return False
        ours, theirs = (unit(rows - rows.mean(axis=0)) for rows in (self.ours(self.sample), self.theirs(self.sample)))
        return bool(np.median((ours * theirs).sum(axis=1)) > 0.5)

    def owners(self, ids: Ids) -> Ids:
        """For each id, the one of `ids` whose row in the source it has: its own, unless another is clearly nearer.

        Markers can be more alike than quantization is exact, so only this shows that two are swapped.
        """
        theirs, owners = self.theirs(ids), ids.copy()
        for at, row in enumerate(self.ours(ids)):
            distances = length(theirs - row)
            nearest = int(np.argmin(distances))
            is_its_row = distances[nearest] <= self.tolerance * max(float(length(theirs[nearest])), self._floor)
            if is_its_row and distances[at] > max(1.2 * distances[nearest], 0.05 * self._floor):
                owners[at] = ids[nearest]
        return owners


def judge_rows(
    session: Session, file: Vocab, original: Vocab, location: str, known: Sequence[Diagnostic]
) -> tuple[list[Diagnostic], list[str]]:
    """What the rows show, each with its severity, and a sentence for each thing that could not be checked.

    `original` is the source's vocabulary, `location` is where the source lies, and `known` are the differences so far.
    """
    subject = Subject(session, file)
    found = diagnose(subject, rules_named("R"))
    try:
        rows = session.rows_of(file)
    except UncheckedError:
        return found, list(dict.fromkeys(subject.unchecked))
    for matrix in rows.matrices:
        try:
            if not rows.is_blank(matrix) and not any(other.kind is kinds.OTHER_CHECKPOINT for other in found):
                found += _differences(subject, original, Comparison(session, rows, matrix, location))
        except UncheckedError as error:
            subject.unchecked.append(str(error))
    if sign := fine_tune_sign(session, file, original, location, known):
        cause = f"The reference looks like the base of a fine-tune, and not the file's own source: {sign}."
        advice = f"To repair the file from it would undo the fine-tune. {_OWN_FOLDER}"
        found.append(Diagnostic(cause, advice, severity="info", kind=kinds.FINE_TUNE, blame="reference"))
    return found, list(dict.fromkeys(subject.unchecked))


def _differences(subject: Subject, original: Vocab, comparison: Comparison) -> Iterator[Diagnostic]:
    name = comparison.matrix.name
    if not comparison.is_same_checkpoint():
        what = "checkpoint of its model, such as a fine-tune" if comparison.is_same_model() else "model"
        cause = f"The file does not hold the source's weights: the rows of {name} are those of another {what}."
        yield Diagnostic(cause, _OWN_FOLDER, severity="warning", kind=kinds.OTHER_CHECKPOINT, blame="reference")
        return

    def in_place(ids: Sequence[int]) -> Ids:
        """A token whose text differs from the source's is reported as that."""
        shared = (token for token in dict.fromkeys(ids) if token < min(comparison.size, len(original)))
        return np.array([token for token in shared if subject.vocab.tokens[token] == original.tokens[token]], np.intp)

    roles = [*subject.loaded.special_ids.values(), *subject.loaded.stop_ids]
    named = in_place([*markers_of(subject), *roles, *sorted(subject.special)])[: comparison.room // 2]
    owners = comparison.owners(named)
    advice = "No edit of the header mends that. Convert the model again."
    if misplaced := named[owners != named].tolist():
        owner = subject.quote(int(owners[owners != named][0]))
        cause = (
            f"The model takes {subject.quote(misplaced[0])} for {owner}: "
            f"{name} holds the source's row of another token for {subject.name(misplaced)}."
        )
        yield Diagnostic(cause, advice, ids=misplaced, severity="error", kind=kinds.MISPLACED_ROWS)
    ids = in_place([*named[owners == named].tolist(), *np.setdiff1d(comparison.sample, named).tolist()])
    if changed := ids[comparison.errors(ids) > comparison.tolerance].tolist():
        cause = f"The model does not know {subject.name(changed)} as the source does: {name} has other values there."
        yield Diagnostic(cause, advice, ids=changed, severity="warning", kind=kinds.CHANGED_ROWS)


def fine_tune_sign(session: Session, file: Vocab, original: Vocab, location: str, known: Sequence[Diagnostic]) -> str:
    """If the `known` differences look like the work of a fine-tune of the source, returns why, as a clause."""
    tuned = [found for found in known if found.kind in TUNED and found.blame == "file" and not found.benign]
    if all(found.severity == "info" for found in tuned):
        return ""
    extra = {token for found in tuned if found.kind is kinds.EXTRA_TOKENS for token in found.ids}
    if extra and source_runtime(original).knows_added_tokens:
        subject = Subject(session, file)
        if added := [token for token in markers_of(subject) if token in extra and token < (file.embedding_rows or 0)]:
            return f"it lacks {subject.name(added)}, which the file has in its template and in its embedding"
    with suppress(UncheckedError):
        rows = session.rows_of(file)
        comparison = Comparison(session, rows, rows.input, location)
        if comparison.is_same_model() and not comparison.is_same_checkpoint():
            return "the file's rows are near its rows, and further than quantization takes them"
        if comparison.is_same_model() and any(comparison.source.height <= token < rows.size for token in extra):
            return "the file has its rows, and more for added tokens"
    return ""
