"""`text`, on a mixed English and Chinese sentence, or on its words."""

import importlib
import sys
import tempfile
from pathlib import Path

import mindspore
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.text_cases import full_hmm

FOLDER = tempfile.TemporaryDirectory()
CHINESE = "今天天气很好，我们打算下午去北京大学的图书馆看书，晚上再和老同学小赵一起吃饭。"


def saved(name, lines):
    path = Path(FOLDER.name, name)
    path.write_text("\n".join(lines), "utf-8")
    return str(path)


def jieba_files():
    """Only what the text needs. MindSpore reads both for each direct call, which the long text makes a small part."""
    entries = Path(importlib.import_module("jieba").__file__).with_name("dict.txt").read_text("utf-8").splitlines()
    lines = full_hmm().splitlines()
    tables = (",".join(pair for pair in line.split(",") if pair[0] in CHINESE) for line in lines[5:])
    return saved("hmm", [*lines[:5], *tables]), saved("words", (each for each in entries if each.split()[0] in CHINESE))


def cases(ds):
    t = importlib.import_module(f"{ds.__name__}.text")
    line = "The quick brown fox, aged 12, is playing in 北京 今天天气很好。 " * 4
    vocab = t.Vocab.from_list(["[UNK]", "the", "quick", "play", "##ing", "is", "in", "北", "京"])
    corpus = saved("corpus", [line] * 9)
    pieces = t.SentencePieceVocab.from_file([corpus], 60, 1.0, t.SentencePieceModel.BPE, {})
    keys = [*line.split()[::2], *(f"{n}gram-{word[:n]}" for word in line.split() for n in (2, 3, 4))]
    vectors = saved("vectors", (key + " 0.25" * 300 for key in dict.fromkeys(keys)))
    on_lines = [
        t.BasicTokenizer(True),
        t.BertTokenizer(vocab),
        t.CaseFold(),
        t.NormalizeUTF8(),
        t.PythonTokenizer(str.split),
        t.RegexReplace(r"\d+", "0"),
        t.RegexTokenizer(r"\s+"),
        t.SentencePieceTokenizer(pieces, t.SPieceTokenizerOutType.INT),
        t.UnicodeCharTokenizer(),
        t.UnicodeScriptTokenizer(),
        t.WhitespaceTokenizer(),
    ]
    on_words = [
        t.AddToken("[CLS]"),
        t.Lookup(vocab, "[UNK]"),
        t.Ngram(2),
        t.SlidingWindow(3),
        t.ToVectors(t.Vectors.from_file(vectors)),
        t.Truncate(16),
        t.WordpieceTokenizer(vocab),
    ]
    for transforms, value in (on_lines, line), (on_words, line.split()):
        for transform in transforms:
            yield type(transform).__name__, transform, (np.array(value),)
    words, numbers = np.array(line.split()), np.arange(44).astype(str)
    yield "FilterWikipediaXML", t.FilterWikipediaXML(), (np.array([line]),)
    yield "ToNumber, int32", t.ToNumber(mindspore.int32), (numbers,)
    yield "ToNumber, float32", t.ToNumber(mindspore.float32), (np.char.add(numbers, ".25"),)
    yield "ToVectors, CharNGram", t.ToVectors(t.CharNGram.from_file(vectors)), (words,)
    yield "TruncateSequencePair", t.TruncateSequencePair(50), (words, words)
    yield "WhitespaceTokenizer, with offsets", t.WhitespaceTokenizer(True), (np.array(line),)
    files = jieba_files()
    for mode in t.JiebaMode:
        yield f"JiebaTokenizer, {mode.name}", t.JiebaTokenizer(*files, mode), (np.array(CHINESE * 250),)
