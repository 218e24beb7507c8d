"""What MindSpore cannot be the oracle for: its defects, files as people save them, and refusals."""

import inspect
import pickle
import re
from dataclasses import is_dataclass

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch import storage
from mslaunch.pipeline import text, transforms
from support import text_cases as cases
from support.text_cases import DICTIONARY, HMM, VECTORS, WORDS
from support.transform_oracle import Op

VOCAB = cases.vocab(text)
INTS = text.SPieceTokenizerOutType.INT


def cut(saved, hmm=HMM, dictionary=DICTIONARY, user=""):
    tokenizer = text.JiebaTokenizer(saved(hmm), saved(dictionary))
    tokenizer.add_dict(saved(user))
    return tokenizer("北京欢迎你").tolist()


# Each reads one file, which `saved` puts somewhere.
READERS = {
    "vocabulary": ("北,1\nb,2\n", lambda saved, data: text.Vocab.from_file(saved(data), ",", None, ["x"]).vocab()),
    "vectors": (VECTORS, lambda saved, data: text.ToVectors(text.Vectors.from_file(saved(data)))(WORDS).tolist()),
    "hmm": (HMM, lambda saved, data: cut(saved, hmm=data)),
    "dictionary": (DICTIONARY, lambda saved, data: cut(saved, dictionary=data)),
    "user": ("京欢 100 n\n迎你 v\n", lambda saved, data: cut(saved, user=data)),
}


@pytest.mark.parametrize("kind", READERS)
def test_a_file_may_have_a_bom_and_crlf_and_lie_in_a_bucket(saved, bucket, kind):
    def uploaded(data):
        url = bucket.url(f"text/{len(data)}")
        with storage.open(url, "wb") as file:
            file.write(data.encode())
        return url

    data, read = READERS[kind]
    assert read(uploaded, "\ufeff" + data.replace("\n", "\r\n")) == read(saved, data)


def test_a_sentencepiece_model_is_saved_to_a_bucket_and_read_from_it(saved, bucket):
    model = cases.trained(text, saved, "BPE", 30)
    text.SentencePieceVocab.save_model(model, bucket.url("models"), "a.model")
    stored, held = (text.SentencePieceTokenizer(mode, INTS) for mode in (bucket.url("models/a.model"), model))
    assert stored("hello").tolist() == held("hello").tolist() != []


@pytest.mark.parametrize(
    ("kind", "data", "said"),
    [
        ("vocabulary", "a\nb,1\nb,2\n", "line 3: 'b' is already on line 2"),
        ("vocabulary", "a\n\n\nb\n", "line 3: an empty word is already on line 2"),
        ("vocabulary", "a\nx\n", "line 2: 'x' is also in special_tokens"),
        ("vocabulary", "a\n北\n".encode("gbk"), "line 2: this is not utf-8"),
        ("vectors", "a 1 2\nb 3 x\n", "line 2: expected a word and 2 numbers"),
        ("vectors", "a 1 2\nb 3 4 5\n", "line 2: expected a word and 2 numbers"),
        ("vectors", "a 1 2\nb 3", "line 2: expected a word and 2 numbers"),
        ("vectors", "2 3\na 1 2\n", "line 2: expected a word and"),
        ("vectors", "a,1,2\n", "line 1: expected a word and its numbers"),
        ("vectors", "a 0,5 1,5\n", "line 1: .*decimal points"),
        ("vectors", "\n", "holds no vectors"),
        ("hmm", DICTIONARY, "line 1 is damaged. Expected four numbers"),
        ("hmm", HMM.replace("京:-7", "京-7"), "line 9 is damaged. Expected character:number"),
        ("hmm", HMM[: HMM.index("北:-4")], "line 9: .*this has 8"),
        ("dictionary", "北京 9 n\n你\n", "line 2 is damaged"),
        ("dictionary", "北京 0 n\n", "line 1 is damaged"),
        ("dictionary", "北京 1,000 n\n", "line 1 is damaged"),
        ("dictionary", "", "holds no words"),
        ("user", "你\n京欢,100\n", "line 2 is damaged"),
        ("user", "two words\n", "line 1 is damaged"),
    ],
    ids=range(20),
)
def test_a_damaged_file_is_named_with_its_line(saved, kind, data, said):
    with pytest.raises(ds.DataError, match=rf"saved\.txt.* {said}"):
        READERS[kind][1](saved, data)


@pytest.mark.parametrize("data", ["", "<unk>\t0\n"])
def test_a_file_that_is_no_sentencepiece_model_is_named(saved, data):
    with pytest.raises(ds.DataError, match=r"saved\.txt is not a whole SentencePiece model"):
        text.SentencePieceTokenizer(saved(data), INTS)


@pytest.mark.parametrize("data", ["a;12\nb;3\n", "a\t-1.5\nb\t-2\n", "a \nb \n", '"a","1"\n"b","2"\n'])
def test_a_vocabulary_whose_lines_hold_more_than_the_words_is_warned_of(saved, data):
    with pytest.warns(ds.PipelineWarning, match="line 1: .* is taken as a word"):
        text.Vocab.from_file(saved(data), ",")


def test_a_title_above_a_vocabulary_is_warned_of(saved):
    with pytest.warns(ds.PipelineWarning, match="line 1: unlike most lines"):
        text.Vocab.from_file(saved("My words\na,2\nb,1\n"), ",")


def test_vectors_may_have_one_number_tabs_and_words_with_spaces(saved):
    vectors = text.GloVe.from_file(saved("a\t1\n\n. . . 2\n\xa0  3\n"))
    assert text.ToVectors(vectors)(["a", ". . .", "\xa0"]).tolist() == [[1], [2], [3]]


def test_character_ngrams_are_of_characters_and_not_bytes(saved):
    assert text.ToVectors(text.CharNGram.from_file(saved("2gram-北京 5 6\n")))("北京").tolist() == [5, 6]


def test_a_users_dictionary_may_give_parts_of_speech(saved):
    assert cut(saved, user=READERS["user"][0]) == ["北", "京欢", "迎你"]


def test_lower_casing_keeps_a_special_token_and_repeats_nothing():
    assert text.BasicTokenizer(True)("Hi [CLS] You").tolist() == ["hi", "[CLS]", "you"]


def test_each_string_of_an_array_is_rewritten_by_itself():
    assert text.FilterWikipediaXML()(["A", "b 1"]).tolist() == ["a", "b one"]
    assert text.RegexReplace("a", "-")([["aa", "ba"]]).tolist() == [["--", "b-"]]


def test_offsets_cover_an_overlong_word_and_skip_an_empty_one():
    result = text.WordpieceTokenizer(VOCAB, max_bytes_per_token=4, with_offsets=True)(["", "playing"])
    assert [column.tolist() for column in result] == [["[UNK]"], [0], [7]]


def test_an_empty_text_has_offsets_for_its_empty_token(saved):
    result = text.JiebaTokenizer(saved(HMM), saved(DICTIONARY), with_offsets=True)("")
    assert [column.tolist() for column in result] == [[""], [0], [0]]


def test_a_special_token_that_the_data_holds_is_numbered_once():
    rows = ds.NumpySlicesDataset({"word": ["a", "<unk>"]})
    assert rows.build_vocab("word", None, None, ["<unk>"], False).vocab() == {"a": 0, "<unk>": 1}


def test_text_may_be_spelt_as_bytes_as_in_mindspore_1():
    steps = [
        text.PythonTokenizer(lambda line: iter(line.split())),
        transforms.Concatenate(prepend=np.array(["[CLS]"], "S")),
        transforms.PadEnd([4], b"<pad>"),
    ]
    rows = ds.NumpySlicesDataset({"text": np.array(["北 play".encode()])}).map(steps)
    (row,) = rows.create_tuple_iterator(num_epochs=1, output_numpy=True)
    assert text.to_str(row[0]).tolist() == ["[CLS]", "北", "play", "<pad>"]


@pytest.fixture
def one_of_each(saved):
    jieba = text.JiebaTokenizer(saved(HMM), saved(DICTIONARY))
    jieba.add_word("欢迎你")
    needs = {
        "vocab": VOCAB,
        "vectors": text.Vectors.from_file(saved(VECTORS)),
        "tokenizer": str.split,
        "mode": cases.trained(text, saved, "BPE", 30),
        "out_type": INTS,
        "data_type": np.int32,
        **dict.fromkeys(["token", "pattern", "replace", "delim_pattern"], "a"),
        **dict.fromkeys(["n", "width", "max_length", "max_seq_len"], 2),
    }
    exported = [getattr(text, name) for name in text.__all__]
    kinds = [kind for kind in exported if is_dataclass(kind) and kind is not type(jieba)]
    parameters = {kind: inspect.signature(kind).parameters.values() for kind in kinds}
    return [jieba, *(kind(*(needs[p.name] for p in own if p.default is p.empty)) for kind, own in parameters.items())]


def test_every_argument_of_every_transform_is_checked(one_of_each):
    for transform in one_of_each:
        given = {name: getattr(transform, name) for name in inspect.signature(type(transform)).parameters}
        for name in given:
            with pytest.raises((TypeError, ValueError), match=name):
                type(transform)(**given | {name: object()})


def test_a_used_tokenizer_pickles(one_of_each):
    for tokenizer in (each for each in one_of_each if type(each).__name__.endswith("Tokenizer")):
        expected = tokenizer("北京欢迎你 playing").tolist()
        assert pickle.loads(pickle.dumps(tokenizer))("北京欢迎你 playing").tolist() == expected


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: text.RegexTokenizer("("), "not a regular expression"),
        (lambda: text.RegexReplace("(a)", "$2"), "$2 in '$2' names no group"),
        (lambda: text.RegexReplace("a", "5$"), r"Write \$"),
        (lambda: text.Ngram([]), "n must be int"),
        (lambda: text.Ngram(2, ("a", -1)), "the count of left_pad"),
        (lambda: text.SlidingWindow(2, 1), "axis must be between -1 and 0"),
        (lambda: text.ToNumber(str), "must be a number type"),
        (lambda: text.Lookup(VOCAB, "x"), "'x' is not in the vocabulary"),
        (lambda: text.Lookup(text.Vocab.from_dict({"a": 200}), None, np.int8), "do not fit int8"),
        (lambda: text.ToVectors(text.Vectors()), "from_file"),
        (lambda: text.SentencePieceTokenizer(text.SentencePieceVocab(), INTS), "is empty"),
        (lambda: text.SentencePieceVocab.from_file([], 9, 0.5, text.SentencePieceModel.BPE, {}), "between 0.98 and 1"),
        (lambda: text.SentencePieceVocab.from_file([], 9, 1, text.SentencePieceModel.BPE, {}), "these 0 sentences"),
        (lambda: text.Vocab.from_list(["a"], ["a"]), "these repeat: ['a']"),
        (lambda: text.Vocab.from_dict({"a": -1}), "the id of 'a'"),
        (lambda: text.Vocab.from_file("a", vocab_size=0), "vocab_size must be at least 1"),
        (lambda: text.Vocab.from_dataset(["a"]), "must be a Dataset"),
        (lambda: text.Vocab.from_dataset(None, None, (3, 2)), "the highest of freq_range"),
        (lambda: VOCAB.ids_to_tokens(VOCAB.tokens_to_ids("x")), "at least 0, got -1"),
        (lambda: VOCAB.ids_to_tokens([[1, 2]]), "a list of ints"),
    ],
    ids=range(20),
)
def test_a_wrong_argument_is_refused_at_once(build, said):
    with pytest.raises((TypeError, ValueError), match=re.escape(said)):
        build()


@pytest.mark.parametrize(
    ("op", "value", "said"),
    [
        *((Op("ToNumber", np.int32), value, f"'{value}' is not a number") for value in ("1.9", "12abc", "1e3", "")),
        *((Op("ToNumber", np.float32), value, "is not a number") for value in ("1,5", "1_0", "１")),
        (Op("ToNumber", np.uint8), "256", "does not fit uint8"),
        (Op("ToNumber", np.float16), "70000", "does not fit float16"),
        (Op("WhitespaceTokenizer"), ["a b"], "Tokenize before batching"),
        (Op("CaseFold"), [1], "Check input_columns"),
        (Op("AddToken", "a"), "b", "after the tokenizer"),
        (Op("Ngram", 2), [["a", "b"]], "before batch"),
        (Op("Lookup", VOCAB), "x", "Pass unknown_token"),
    ],
    ids=range(14),
)
def test_a_wrong_input_is_explained(op, value, said):
    with pytest.raises(ds.DataError, match=said):
        op.build(text)(value)
