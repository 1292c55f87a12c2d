"""How much of a model's ordinary input gets other ids: the sample of text, and the share of each group."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

from ggufvocab.audit.allow import Allow
from ggufvocab.audit.check.rules import words_in
from ggufvocab.audit.purpose import GENERATES_TEXT, Purpose
from ggufvocab.base.messages import quoted
from ggufvocab.errors import InputError
from ggufvocab.vocab import Vocab

ENGLISH, CODE, CHAT, CORPUS = "en", "code", "chat", "corpus"

# Each language of the sample: its ISO 639-1 code, its name, and the other codes that model cards use for it.
_LANGUAGE_ROWS = """
en English eng, am Amharic amh, ar Arabic ara arb, bg Bulgarian bul, bn Bengali ben, ca Catalan cat, cs Czech ces cze,
da Danish dan, de German deu ger, el Greek ell gre, es Spanish spa, fa Persian fas per pes, fi Finnish fin,
fr French fra fre, gu Gujarati guj, he Hebrew heb iw, hi Hindi hin, hr Croatian hrv, hu Hungarian hun,
hy Armenian hye arm, id Indonesian ind, it Italian ita, ja Japanese jpn jp, ka Georgian kat geo, km Khmer khm,
kn Kannada kan, ko Korean kor, ml Malayalam mal, mr Marathi mar, ms Malay msa zsm, ne Nepali nep npi, nl Dutch nld dut,
no Norwegian nor nob nb nn, pa Punjabi pan, pl Polish pol, pt Portuguese por, ro Romanian ron rum, ru Russian rus,
sr Serbian srp, sv Swedish swe, sw Swahili swa swh, ta Tamil tam, te Telugu tel, th Thai tha, tl Tagalog tgl fil,
tr Turkish tur, uk Ukrainian ukr, ur Urdu urd, vi Vietnamese vie, zh Chinese zho chi cmn
"""
_ROWS = [row.split() for row in _LANGUAGE_ROWS.split(",")]
LANGUAGES = {code: name for code, name, *_ in _ROWS}
_GROUP_OF = {word.lower(): row[0] for row in _ROWS for word in row} | {CODE: CODE}


@dataclass(frozen=True)
class Impact:
    """What happens to one group of input. These attributes are the fields of an item of `impact` in the JSON."""

    group: str  # a language's code, or "code", "chat", "pairs" or "corpus"
    cases: int
    share: float  # of the cases, those that get other ids than in training: 0 to 1
    counts: bool  # whether it bears on the verdict
    kinds: tuple[str, ...]  # the differences that account for the share, the commonest first


@dataclass(eq=False)
class Measure:
    """The cases of one group as they are counted."""

    group: str
    name: str  # what a sentence calls the cases, as in "Korean texts"
    counts: bool
    cases: int = 0
    aborts: int = 0
    # The cases that get other ids, by the labels of all the differences that each meets.
    harmed: Counter[frozenset[str]] = field(default_factory=Counter)

    @classmethod
    def of_sample(cls, group: str, *, counts: bool) -> "Measure":
        """An empty measure for one group of the sample."""
        return cls(group, "code samples" if group == CODE else f"{LANGUAGES[group]} texts", counts)

    def share(self, allow: Allow | None = None) -> float:
        """The share of the cases that get other ids, less those whose every cause is allowed."""
        excused = sum(
            count for labels, count in self.harmed.items() if allow and labels and all(map(allow.__contains__, labels))
        )
        return (self.harmed.total() - excused) / max(self.cases, 1)

    @property
    def title(self) -> str:
        """The group's name by itself, as in "Korean" or "your conversations"."""
        return LANGUAGES.get(self.group) or (CODE if self.group == CODE else self.name)

    def share_of(self, label: str) -> float:
        """The share of the cases that meet this difference."""
        return sum(count for labels, count in self.harmed.items() if label in labels) / max(self.cases, 1)

    @property
    def labels(self) -> list[str]:
        """The differences that some case meets, the commonest first."""
        return sorted(sorted({label for labels in self.harmed for label in labels}), key=self.share_of, reverse=True)


def impact_of(measures: Iterable[Measure]) -> tuple[Impact, ...]:
    """The public view of the measures. The sample conversations and the user's own make one group there."""
    groups: dict[str, Measure] = {}
    for measure in measures:
        whole = groups.setdefault(measure.group, Measure(measure.group, measure.name, measure.counts))
        whole.cases += measure.cases
        whole.harmed += measure.harmed
    return tuple(
        Impact(
            whole.group,
            whole.cases,
            whole.share(),
            whole.counts,
            tuple(dict.fromkeys(label.removeprefix("file:") for label in whole.labels)),
        )
        for whole in groups.values()
    )


@cache
def sample() -> Mapping[str, tuple[str, ...]]:
    """The passages of ordinary text, by group. sample/README.md says how they were made."""
    folder = files("ggufvocab.audit") / "sample"
    texts = {group: (folder / f"{group}.txt").read_text(encoding="utf-8") for group in (ENGLISH, CODE, *LANGUAGES)}
    return {group: tuple(text.removesuffix("\n").split("\n%%\n")) for group, text in texts.items()}


def group_named(language: str) -> str | None:
    """The sample's group for a name such as `ko`, `kor`, `ko-KR` or `Korean`, or None if it has none."""
    return _GROUP_OF.get(language.strip().lower().replace("_", "-").partition("-")[0])


def checked_languages(names: Iterable[str]) -> frozenset[str]:
    """The groups that `--language` names, with or without commas. Raises for a language with no sample."""
    words = words_in(names)
    for word in words:
        if group_named(word) is None:
            raise InputError(
                f"There is no sample of the language {quoted(word)}.\n"
                f"Give some of its text with --corpus, or name one of these: {' '.join(LANGUAGES)}."
            )
    return frozenset(filter(None, map(group_named, words)))


def counting_groups(purpose: Purpose, languages: Iterable[str] = ()) -> set[str]:
    """The groups of the sample that bear on the verdict: English, these languages, and code if the model writes."""
    groups = {ENGLISH, *filter(None, map(group_named, languages))}
    return groups | {CODE} if purpose in GENERATES_TEXT else groups


def declared_languages(file: Vocab, on_card: Iterable[str]) -> list[str]:
    """The languages that the file's `general.languages` and the source's model card name, as they write them."""
    stored = file.metadata.get("general.languages", ())
    listed = stored.split(",") if isinstance(stored, str) else stored if isinstance(stored, Iterable) else ()
    names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in listed]
    return list(dict.fromkeys(name.strip() for name in (*names, *on_card) if name.strip()))
