from ggufvocab.patterns.automaton import TooComplex

__all__ = ["TooComplex"]
