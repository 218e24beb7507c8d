"""Text transforms beside MindSpore's."""

import numpy as np
import pytest

from mslaunch.pipeline import text
from support.transform_oracle import Op, assert_same_result, assert_same_signature

LINES = ["Hello, [CLS] Wörld  北京欢迎你！ ＡＢ\tplaying", "one"]
WORDS = [["playing", "北京", "x", "play"]]
VOCAB = ["play", "##ing", "北", "##京", "hello", "[CLS]"]
CASES = [
    *[
        (Op(name, with_offsets=True), LINES)
        for name in ("WhitespaceTokenizer", "UnicodeCharTokenizer", "UnicodeScriptTokenizer", "BasicTokenizer")
    ],
    (Op("BasicTokenizer", True, True), LINES),
    (Op("RegexTokenizer", r"\s+|,", ",", True), LINES),
    (Op("CaseFold"), LINES),
    (Op("NormalizeUTF8"), LINES),
    (Op("RegexReplace", r"(\p{Han})", "<$1>"), LINES),
    (Op("PythonTokenizer", str.split), LINES),
    (Op("AddToken", "始"), WORDS),
    (Op("Truncate", 2), WORDS),
    (Op("SlidingWindow", 2), WORDS),
    (Op("Ngram", [2, 3, 9], ("_", 2)), WORDS),
]


@pytest.mark.parametrize(("op", "inputs"), CASES, ids=[case[0].name for case in CASES])
def test_results_equal_mindspores(ms, op, inputs):
    for value in map(np.array, inputs):
        assert_same_result(op.build(text)(value), op.build(ms.dataset.text)(value))
    assert_same_signature(getattr(text, op.name), getattr(ms.dataset.text, op.name))


@pytest.mark.parametrize(
    "use",
    [
        lambda t, v: t.Lookup(v, "hello")(WORDS[0]),
        lambda t, v: t.WordpieceTokenizer(v, with_offsets=True)(WORDS[0]),
        lambda t, v: t.BertTokenizer(v, lower_case=True, with_offsets=True)(LINES[0]),
        lambda t, v: t.TruncateSequencePair(5)(np.arange(4), np.arange(6)),
    ],
)
def test_ids_and_pieces_equal_mindspores(ms, use):
    assert_same_result(*(use(t, t.Vocab.from_list(VOCAB, ["<pad>"])) for t in (text, ms.dataset.text)))


@pytest.mark.parametrize("kind", ["Vectors", "GloVe", "FastText", "CharNGram"])
def test_vectors_equal_mindspores(ms, tmp_path, kind):
    path = tmp_path / ("a.vec" if kind == "FastText" else "glove.6B.txt")
    path.write_text("北京 1 2\nplay 3 4\n2gram-pl 5 6\n3gram-lay 1 1\n", "utf-8")
    assert_same_result(*(t.ToVectors(getattr(t, kind).from_file(str(path)))(WORDS[0]) for t in (text, ms.dataset.text)))
