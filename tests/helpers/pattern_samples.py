"""Random patterns, and the words that ggufvocab and the real tokenizers make with them."""

from tokenizers import Regex, pre_tokenizers

from ggufvocab.engine.build import observer, split_stages
from ggufvocab.recipe.split import Split
from ggufvocab.recipe.step import Pattern

# What `regex` reads as Oniguruma does, on the characters of LETTERS.
LETTERS = "aabbA1 \né."
ATOMS = (*"aabb1 A.é", r"\n", r"\s", r"\S", r"\d", r"\w", r"\W", r"\p{L}", r"\P{Ll}", "[ab]", "[^a]", r"[^\s1]", r"\.")
ANCHORS = (r"\b", r"\B", r"\A", "(?<=a)", r"(?<!\s)", "(?<![ab])")
REPEATS = ("?", "*", "+", "+", "??", "*?", "+?", "?+", "*+", "++", "{2}", "{1,2}", "{1,3}?", "{2,}")
GROUPS = ("(?:", "(?:", "(", "(?>", "(?=", "(?!")
# What only Oniguruma reads so.
OWN_ATOMS = (r"\h", r"\R", r"\N", r"\O", "[[:upper:]]", "[a-z&&[^b]]", r"\x{e9}", "\n", "{", "(?#c)a", r"\1")
OWN_ANCHORS = ("^", "$", r"\z", r"\Z", "(?<=ab|1)", "(?<!a+b)", r"(?<=^|\s)", "(?i)", "(?m)", "(?x)")
OWN_REPEATS = ("{1,2}+", "{2}?", "{,2}", "{2,1}", "{1}", "{0}", "+*", "*?+")
OWN_GROUPS = ("(?i:", "(?m:", "(?-i:", "(")


def random_pattern(rng, *, own_syntax=False, depth=2):
    def pick(common, own):
        return rng.choice(own if own_syntax and rng.random() < 0.25 else common)

    def item():
        if rng.random() < 0.1:
            return pick(ANCHORS, OWN_ANCHORS)
        if depth and rng.random() < 0.3:
            atom = f"{pick(GROUPS, OWN_GROUPS)}{random_pattern(rng, own_syntax=own_syntax, depth=depth - 1)})"
        else:
            atom = pick(ATOMS, OWN_ATOMS)
        return atom + (
            pick(REPEATS, OWN_REPEATS) if rng.random() < 0.45 and not atom.startswith(("(?=", "(?!")) else ""
        )

    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice((1, 1, 2, 3))))


def random_words(rng, count, letters=LETTERS):
    return ["".join(rng.choices(letters, k=rng.randint(1, 9))) for _ in range(count)]


def steps_of(patterns, version="16.0"):
    return [Split(Pattern(pattern), unicode=version) for pattern in patterns]


def our_words(steps, texts):
    split = observer(split_stages(steps))
    return [[word.decode() for word in split(text.encode(), False)] for text in texts]


def real_splitter(steps):
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(
                Regex(step.pattern.text) if step.pattern.is_regex else step.pattern.text,
                step.keep.replace("-", "_"),
                step.invert,
            )
            for step in steps
        ]
    )


def real_words(steps, texts):
    reference = real_splitter(steps)
    return [[word for word, _ in reference.pre_tokenize_str(text)] for text in texts]
