from ggufvocab.engine.build import observer

__all__ = ["observer"]
