"""Text transforms beside MindSpore's."""

from enum import EnumMeta

import numpy as np
import pytest

from mslaunch import pipeline
from mslaunch.pipeline import text
from support.transform_oracle import Op, assert_same_result, assert_same_signature, parameters

LINES = ["Hello, [CLS] Wörld  北京欢迎你！ ＡＢ\tplaying", "one"]
WORDS = [["playing", "北京", "x", "play"]]
VOCAB = ["play", "##ing", "北", "##京", "hello", "[CLS]"]
CASES = [
    *[
        (Op(name, with_offsets=True), LINES)
        for name in ("WhitespaceTokenizer", "UnicodeCharTokenizer", "UnicodeScriptTokenizer", "BasicTokenizer")
    ],
    (Op("BasicTokenizer", True, True), [LINES[0].replace("[CLS]", "")]),
    (
        Op("FilterWikipediaXML"),
        [
            [line]
            for line in (
                "A [[b|Cat]] &amp; {{x}} 12 北京 [http://a.b dog]",
                "<title>T</title>",
                "#REDIRECT x",
                "a1b 2034567 89 &lt;b&gt; &amp;nbsp; <b>x</b> c",
            )
        ],
    ),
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


@pytest.mark.parametrize(
    "use",
    [
        lambda t, v: t.Lookup(v, "hello")(WORDS[0]),
        lambda t, v: t.WordpieceTokenizer(v, with_offsets=True)(WORDS[0]),
        lambda t, v: t.BertTokenizer(v, lower_case=True, with_offsets=True)(LINES[0].replace("[CLS]", "")),
        lambda t, v: t.TruncateSequencePair(5)(np.arange(4), np.arange(6)),
    ],
)
def test_ids_and_pieces_equal_mindspores(ms, use):
    assert_same_result(*(use(t, t.Vocab.from_list(VOCAB, ["<pad>"])) for t in (text, ms.dataset.text)))


@pytest.mark.parametrize("kind", ["Vectors", "GloVe", "FastText", "CharNGram"])
def test_vectors_equal_mindspores(ms, tmp_path, kind):
    path = tmp_path / ("a.vec" if kind == "FastText" else "glove.6B.2d.txt")
    path.write_text("北京 1 2\nplay 3 4\n2gram-pl 5 6\n3gram-lay 1 1\n", "utf-8")
    assert_same_result(*(t.ToVectors(getattr(t, kind).from_file(str(path)))(WORDS[0]) for t in (text, ms.dataset.text)))


@pytest.mark.parametrize("mode", ["MIX", "MP", "HMM"])
def test_chinese_words_equal_mindspores(ms, tmp_path, mode):
    hmm, words = tmp_path / "hmm", tmp_path / "words"
    hmm.write_text(
        "-0.3 -3e100 -3e100 -1.4\n"
        "-3e100 -0.5 -0.9 -3e100\n-0.6 -3e100 -3e100 -0.8\n-3e100 -0.3 -1.2 -3e100\n-0.7 -3e100 -3e100 -0.6\n"
        "北:-1,京:-5,欢:-1,迎:-6,你:-4\n北:-5,京:-1,欢:-5,迎:-1,你:-5\n北:-7,京:-7,欢:-7,迎:-7,你:-7\n北:-4,京:-4,欢:-4,迎:-4,你:-1\n",
        "utf-8",
    )
    words.write_text("北京 9 n\n你 5 r\n", "utf-8")
    tokenizers = (t.JiebaTokenizer(str(hmm), str(words), t.JiebaMode[mode], True) for t in (text, ms.dataset.text))
    assert_same_result(*(each("北京欢迎你，ab1 3.5") for each in tokenizers))


def test_a_saved_sentencepiece_model_splits_as_in_mindspore(ms, tmp_path):
    (tmp_path / "corpus").write_text("\n".join(LINES * 9), "utf-8")
    vocab = text.SentencePieceVocab.from_file([tmp_path / "corpus"], 40, 1.0, text.SentencePieceModel.BPE, {})
    text.SentencePieceVocab.save_model(vocab, tmp_path, "model")
    for kind in text.SPieceTokenizerOutType:
        op = Op("SentencePieceTokenizer", str(tmp_path / "model"), kind)
        assert_same_result(op.build(text)(LINES[0]), op.build(ms.dataset.text)(LINES[0]))


def test_a_vocabulary_from_a_dataset_equals_mindspores(ms):
    rows = (ds.NumpySlicesDataset({"word": [*"b北ab北c北a"]}, shuffle=False) for ds in (pipeline, ms.dataset))
    arguments = ["word"], (2, None), 9, ["<pad>"], False
    ours = next(rows).build_vocab(*arguments).vocab()
    theirs = ms.dataset.text.Vocab.from_dataset(next(rows), *arguments).vocab()
    assert ours == theirs


def test_lower_casing_keeps_a_special_token_and_repeats_nothing():
    assert text.BasicTokenizer(True)("Hi [CLS] You").tolist() == ["hi", "[CLS]", "you"]


def test_a_vocabulary_file_may_have_a_bom_and_crlf(tmp_path):
    (tmp_path / "vocab").write_bytes("北,1\r\nb,2\r\n".encode("utf-8-sig"))
    assert text.Vocab.from_file(tmp_path / "vocab", ",").vocab() == {"北": 0, "b": 1}


def test_every_name_and_signature_is_mindspores(ms):
    public = {name for name, value in vars(ms.dataset.text).items() if callable(value) and name[0] != "_"}
    assert set(text.__all__) == public
    for name in public:
        ours, theirs = getattr(text, name), getattr(ms.dataset.text, name)
        if isinstance(ours, EnumMeta):
            assert {each.name: each.value for each in ours} == {each.name: each.value for each in theirs}
        elif name == "Lookup":  # its default type is NumPy's int32
            assert parameters(ours)[:2] == parameters(theirs)[:2]
        elif hasattr(ours, "from_file"):
            for method in (key for key in dir(ours) if key[0] != "_"):
                assert_same_signature(getattr(ours, method), getattr(theirs, method))
        else:
            assert_same_signature(ours, theirs)


def test_the_wikipedia_filter_keeps_every_line():
    assert text.FilterWikipediaXML()(["A", "b 1"]).tolist() == ["a", "b one"]
