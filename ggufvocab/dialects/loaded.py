"""What a dialect found when it loaded a vocabulary."""

from ggufvocab.dialects.recipe import Recipe as Loaded
from ggufvocab.dialects.recipe import Refusal, RefusalKind

__all__ = ["Loaded", "Refusal", "RefusalKind"]
