"""Text transforms beside MindSpore's. UPDATE_DOCS=1 makes the last test rewrite the table in docs/reference/text.md."""

import random
import unicodedata
from enum import EnumMeta
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from mslaunch import pipeline
from mslaunch.backports import strict_zip
from mslaunch.pipeline import text
from support import text_cases as cases
from support.docs_tables import assert_coverage_is_current
from support.transform_oracle import assert_same_result, assert_same_signature, parameters

PUBLIC = {name for name in text.__all__ if not isinstance(getattr(text, name), EnumMeta)}


def names_in(code):
    """The public names that a case or a test calls."""
    inner = (names_in(each) for each in code.co_consts if hasattr(each, "co_names"))
    return PUBLIC.intersection(code.co_names).union(*inner)


def assert_same(ours, theirs):
    if isinstance(theirs, list):
        assert type(ours) is list
        for pair in strict_zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(theirs, (np.ndarray, tuple)):
        assert_same_result(ours, theirs)
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


@pytest.mark.parametrize("case", cases.EQUAL, ids=lambda case: "-".join(sorted(names_in(case.__code__))))
def test_results_equal_mindspores(ms, saved, case):
    assert_same(case(text, saved), case(ms.dataset.text, saved))


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"])
def test_numbers_and_ids_have_mindspores_values_and_types(ms, kind):
    dtype = getattr(ms, kind)
    if kind.startswith("float"):
        values = ["0.1", [["-1e3", " .5 ", "nan"]]]
    else:
        values = ["7", [[" +3 ", "4.0", str(np.iinfo(kind).min), str(np.iinfo(kind).max)]]]
    ours, theirs = (
        [*cases.each(t.ToNumber(dtype), values), t.Lookup(cases.vocab(t), "[UNK]", dtype)(cases.WORDS)]
        for t in (text, ms.dataset.text)
    )
    assert_same(ours, theirs)


def test_every_character_is_folded_and_split_as_in_mindspore(ms):
    known = [c for c in map(chr, range(1, 0x20000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")]
    lines = ["".join(known[at : at + 500]) for at in range(0, len(known), 500)]
    ours, theirs = (
        [
            t.CaseFold()(known),
            *(cases.each(each(), lines) for each in (t.WhitespaceTokenizer, t.UnicodeScriptTokenizer)),
        ]
        for t in (text, ms.dataset.text)
    )
    assert_same(ours, theirs)


@pytest.mark.slow
def test_chinese_is_cut_as_in_mindspore_with_a_real_dictionary_and_model(ms, saved):
    full = Path(pytest.importorskip("jieba").__file__).with_name("dict.txt").read_text("utf-8")
    entries = [entry for entry in map(str.split, full.splitlines()) if int(entry[1]) >= 50]
    model, words, rng = saved(cases.full_hmm()), saved("\n".join(map(" ".join, entries))), random.Random(0)
    common = rng.choices([entry[0] for entry in entries], [int(entry[1]) ** 0.7 for entry in entries], k=5000)
    parts = common + rng.choices("".join(common), k=4000) + [*"，。、 3.a😀々"] * 50
    lines = ["".join(rng.choices(parts, k=20)) for _ in range(400)]

    def tokens(ds, mode):
        """In a pipeline, since MindSpore reads the dictionary again for each direct call."""
        tokenizer = ds.text.JiebaTokenizer(model, words, ds.text.JiebaMode[mode.name], True)
        tokenizer.add_dict({line[3:6]: number % 3 * 500 for number, line in enumerate(lines[:99])})
        rows = ds.NumpySlicesDataset({"text": lines}, shuffle=False)
        rows = rows.map(tokenizer, "text", ["token", "start", "limit"], num_parallel_workers=1)
        return list(map(tuple, rows.create_tuple_iterator(num_epochs=1, output_numpy=True)))

    for mode in text.JiebaMode:
        assert_same(tokens(pipeline, mode), tokens(ms.dataset, mode))


@pytest.mark.parametrize(("kind", "size"), [("UNIGRAM", 24), ("BPE", 30)])
def test_each_side_splits_alike_with_a_model_that_either_saved(ms, saved, tmp_path, kind, size):
    for trainer in text, ms.dataset.text:
        trainer.SentencePieceVocab.save_model(cases.trained(trainer, saved, kind, size), str(tmp_path), "model")
        ours, theirs = (
            [t.SentencePieceTokenizer(str(tmp_path / "model"), out)(cases.LINES[0]) for out in t.SPieceTokenizerOutType]
            for t in (text, ms.dataset.text)
        )
        assert_same(ours, theirs)


def test_vocabularies_from_datasets_and_rows_of_pipelines_equal_mindspores(ms):
    def results(ds):
        t = ds.text

        def lines():
            rows = [(np.array(line),) for line in ("b 北 a b", "北 c 北", "a playing", "d")]
            return ds.GeneratorDataset(rows, ["text"], shuffle=False)

        def words(*more):
            return lines().map([t.WhitespaceTokenizer(), *more], "text")

        vocab = t.Vocab.from_dataset(words(), special_tokens=["<pad>"])
        pieces = t.SentencePieceVocab.from_dataset(lines(), ["text"], 18, 1.0, t.SentencePieceModel.BPE, {})
        with_offsets = [t.WhitespaceTokenizer(True), t.WordpieceTokenizer(cases.vocab(t), with_offsets=True)]
        pipelines = [
            words(ds.transforms.PadEnd([3], "<pad>"), t.Lookup(vocab)).batch(2),
            words().padded_batch(2, pad_info={"text": ([4], "<pad>")}).map([t.AddToken("a"), t.Lookup(vocab)]),
            lines().batch(2).map(t.CaseFold()),
            lines().map(with_offsets, "text", ["token", "start", "limit"]),
            lines().map(t.PythonTokenizer(str.split)),
            lines().map(t.SentencePieceTokenizer(pieces, t.SPieceTokenizerOutType.INT)),
        ]
        options = [("text", (2, None), 9, ["<pad>"], False), (["text"], (None, 2), 3), (None, (0, 0))]
        rows = [list(map(tuple, each.create_tuple_iterator(num_epochs=1, output_numpy=True))) for each in pipelines]
        return [vocab.vocab(), *(t.Vocab.from_dataset(words(), *each).vocab() for each in options), *rows]

    assert_same(results(pipeline), results(ms.dataset))


def test_every_name_and_signature_is_mindspores(ms):
    module = import_module("mindspore.dataset.text")
    assert set(text.__all__) == {name for name, value in vars(module).items() if callable(value) and name[0] != "_"}
    for name in text.__all__:
        ours, theirs = getattr(text, name), getattr(module, name)
        if isinstance(ours, EnumMeta):
            assert {each.name: each.value for each in ours} == {each.name: each.value for each in theirs}
        elif name == "Lookup":  # its default type is NumPy's int32
            assert parameters(ours)[:2] == parameters(theirs)[:2]
        elif hasattr(ours, "from_file"):
            for method in (key for key in dir(ours) if key[0] != "_"):
                assert_same_signature(getattr(ours, method), getattr(theirs, method))
        else:
            assert_same_signature(ours, theirs)


def coverage():
    def called_by(*functions):
        return set().union(*(names_in(function.__code__) for function in functions))

    return {
        "Equal results, called directly": called_by(
            *cases.EQUAL, cases.trained, test_numbers_and_ids_have_mindspores_values_and_types
        ),
        "Also with datasets: `map`, `batch` and `from_dataset`": called_by(
            test_vocabularies_from_datasets_and_rows_of_pipelines_equal_mindspores
        ),
        "Also on every character of Unicode 3.2 below U+20000": called_by(
            test_every_character_is_folded_and_split_as_in_mindspore
        ),
        "Also with jieba's model and its commoner words, on 400 made-up sentences in each mode": called_by(
            test_chinese_is_cut_as_in_mindspore_with_a_real_dictionary_and_model
        ),
        "Also with the model files that the other library saved": called_by(
            test_each_side_splits_alike_with_a_model_that_either_saved
        ),
    }


def test_every_public_name_is_covered():
    assert set().union(*coverage().values()) == PUBLIC


def test_the_docs_table_is_up_to_date():
    assert_coverage_is_current("text.md", coverage())
