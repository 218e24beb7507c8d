"""`text`, on a mixed English and Chinese sentence, or on its words."""

import importlib

import numpy as np


def cases(ds):
    t = importlib.import_module(f"{ds.__name__}.text")
    line = "The quick brown fox, aged 12, is playing in 北京 今天天气很好。 " * 4
    vocab = t.Vocab.from_list(["[UNK]", "the", "quick", "play", "##ing", "is", "in", "北", "京"])
    on_lines = [
        t.BasicTokenizer(True),
        t.BertTokenizer(vocab),
        t.CaseFold(),
        t.NormalizeUTF8(),
        t.RegexReplace(r"\d+", "0"),
        t.RegexTokenizer(r"\s+"),
        t.UnicodeCharTokenizer(),
        t.UnicodeScriptTokenizer(),
        t.WhitespaceTokenizer(),
    ]
    on_words = [
        t.AddToken("[CLS]"),
        t.Lookup(vocab, "[UNK]"),
        t.Ngram(2),
        t.SlidingWindow(3),
        t.Truncate(16),
        t.WordpieceTokenizer(vocab),
    ]
    for transforms, value in (on_lines, line), (on_words, line.split()):
        for transform in transforms:
            yield type(transform).__name__, transform, (np.array(value),)
