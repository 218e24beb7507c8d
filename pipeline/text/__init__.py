"""Text transforms, with the names and signatures of `mindspore.dataset.text`."""

from mslaunch.pipeline.text.bert import BasicTokenizer, BertTokenizer, WordpieceTokenizer
from mslaunch.pipeline.text.chinese import JiebaMode, JiebaTokenizer
from mslaunch.pipeline.text.sentence_pieces import (
    SentencePieceModel,
    SentencePieceTokenizer,
    SentencePieceVocab,
    SPieceTokenizerLoadType,
    SPieceTokenizerOutType,
)
from mslaunch.pipeline.text.sequences import AddToken, Ngram, SlidingWindow, Truncate, TruncateSequencePair
from mslaunch.pipeline.text.strings import (
    CaseFold,
    FilterWikipediaXML,
    NormalizeForm,
    NormalizeUTF8,
    RegexReplace,
    ToNumber,
    to_bytes,
    to_str,
)
from mslaunch.pipeline.text.tokenizers import (
    PythonTokenizer,
    RegexTokenizer,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
)
from mslaunch.pipeline.text.vectors import CharNGram, FastText, GloVe, ToVectors, Vectors
from mslaunch.pipeline.text.vocabulary import Lookup, Vocab

__all__ = [
    "AddToken",
    "BasicTokenizer",
    "BertTokenizer",
    "CaseFold",
    "CharNGram",
    "FastText",
    "FilterWikipediaXML",
    "GloVe",
    "JiebaMode",
    "JiebaTokenizer",
    "Lookup",
    "Ngram",
    "NormalizeForm",
    "NormalizeUTF8",
    "PythonTokenizer",
    "RegexReplace",
    "RegexTokenizer",
    "SPieceTokenizerLoadType",
    "SPieceTokenizerOutType",
    "SentencePieceModel",
    "SentencePieceTokenizer",
    "SentencePieceVocab",
    "SlidingWindow",
    "ToNumber",
    "ToVectors",
    "Truncate",
    "TruncateSequencePair",
    "UnicodeCharTokenizer",
    "UnicodeScriptTokenizer",
    "Vectors",
    "Vocab",
    "WhitespaceTokenizer",
    "WordpieceTokenizer",
    "to_bytes",
    "to_str",
]
