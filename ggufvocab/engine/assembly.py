from ggufvocab.engine.build import engine_for

__all__ = ["engine_for"]
