from ggufvocab.engine.decoders.detokenizer import Detokenizer as Decoder

__all__ = ["Decoder"]
