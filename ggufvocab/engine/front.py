from ggufvocab.engine.build import normalizer
from ggufvocab.engine.build import text_stages as front

__all__ = ["front", "normalizer"]
