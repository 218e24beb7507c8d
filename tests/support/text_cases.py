"""What is asked of both libraries' `text`. A case takes that module and a function that saves a text as a file."""

import numpy as np

LINES = ["Hello, [CLS] Wörld  北京欢迎你！ ＡＢ\tplaying", "one", "", " ", "a\x1cb\x85c\xa0d\u200be\xadẞİ😀 かなカナ"]
PLAIN_LINES = [line.replace("[CLS]", "") for line in LINES]  # MindSpore repeats text when it lower-cases around one
WORDS = ["playing", "北京", "x", "play"]
WIKIPEDIA = ["A [[b|Cat]] &amp; {{x}} 12 北京 [http://a.b dog]", "<title>T</title>", "#REDIRECT x", "a1b 89 <b>x</b> c"]
VECTORS = "北京 1 2\nplay 3 4 \nplay 0 0\nAb 8 9\né 7 7\n2gram-pl 5 6\n3gram-lay 1 1\n2gram-#BEGIN#p 2 -1e-2\n"
HMM = (
    "#start\n-0.3 -3.14e100 -3.14e100 -1.4\n"
    "-3.14e100 -0.5 -0.9 -3.14e100\n-0.6 -3.14e100 -3.14e100 -0.8\n"
    "-3.14e100 -0.3 -1.2 -3.14e100\n-0.7 -3.14e100 -3.14e100 -0.6\n"
    "北:-1,京:-5,欢:-1,迎:-6,你:-4\n北:-5,京:-1,欢:-5,迎:-1,你:-5\n北:-7,京:-7,欢:-7,迎:-7,你:-7\n北:-4,京:-4,欢:-4,迎:-4,你:-1\n"
)
DICTIONARY = "北京 9 n\n你 5 r\n"
CHINESE = ["北京欢迎你，ab1 3.5", "欢迎吃北你", ""]
CORPUS = "hello world playing\n北京欢迎你 low\n" * 9
PATTERNS = [r"\s+|,", r"(?<=a)b", "^a", r"\d*", "", r"\x{5317}|[\p{L}&&[^a-c]]", r"[[:punct:]]|\Q.\E", r"[\p{L}--[a]]"]
PATTERNS += [r"(?<x>a)\k<x>", r"[b||~~]", r"(?i)ß|\w\Z", "(b)|,"]
REPLACEMENTS = [r"$0|$2|\$|\\|\n", "${x}${x}", "$10", r"\u5317", "\\"]


def vocab(t):
    return t.Vocab.from_list(["play", "##ing", "北", "##京", "hello", "[CLS]", "[UNK]"], ["<pad>"])


def each(transform, values):
    return [transform(np.array(value)) for value in values]


def after(tokenizer, method, *arguments):
    getattr(tokenizer, method)(*arguments)
    return each(tokenizer, CHINESE)


def trained(t, saved, kind, size, **params):
    return t.SentencePieceVocab.from_file([saved(CORPUS)], size, 1.0, t.SentencePieceModel[kind], params)


def full_hmm():
    """The `jieba` package's model, in cppjieba's format."""
    from jieba.finalseg import emit_P, start_P, trans_P

    numbers = [[row.get(state, -3.14e100) for state in "BEMS"] for row in (start_P, *map(trans_P.get, "BEMS"))]
    tables = [",".join(f"{character}:{value}" for character, value in emit_P[state].items()) for state in "BEMS"]
    return "\n".join([*(" ".join(map(str, row)) for row in numbers), *tables])


BOTH = (False, True)
EQUAL = [
    lambda t, _: [each(t.WhitespaceTokenizer(offsets), LINES) for offsets in BOTH],
    lambda t, _: [each(t.UnicodeCharTokenizer(offsets), LINES) for offsets in BOTH],
    lambda t, _: [each(t.UnicodeScriptTokenizer(keep, True), LINES) for keep in BOTH],
    lambda t, _: [
        each(t.RegexTokenizer(pattern, kept, offsets), [*LINES, "aaa,abb.1$|~ SS\n"])
        for pattern in PATTERNS
        for kept, offsets in (("", False), ("", True), (",", False), (",|b", True))
    ],
    lambda t, _: each(t.PythonTokenizer(str.split), LINES),
    lambda t, _: [
        each(t.BasicTokenizer(False, keep, form, keep, True), LINES) for keep in BOTH for form in t.NormalizeForm
    ],
    lambda t, _: [each(t.BasicTokenizer(True, keep, with_offsets=True), PLAIN_LINES) for keep in BOTH],
    lambda t, _: each(t.WordpieceTokenizer(vocab(t), "##", 99, "?", True), [WORDS, "x"]),
    lambda t, _: each(t.WordpieceTokenizer(vocab(t), "", 9, ""), [["playhello", "playplayplay", "x"]]),
    lambda t, _: [each(t.BertTokenizer(vocab(t), lower_case=True, with_offsets=o), PLAIN_LINES) for o in BOTH],
    lambda t, _: each(t.CaseFold(), [*LINES, LINES, [LINES]]),
    lambda t, _: [each(t.NormalizeUTF8(form), ["ẛ̣ﬁ①é", LINES]) for form in t.NormalizeForm],
    lambda t, _: [each(t.RegexReplace("(?<x>a)(b)?", by, o), ["ac ab", ""]) for by in REPLACEMENTS for o in BOTH],
    lambda t, _: each(t.FilterWikipediaXML(), [[line] for line in WIKIPEDIA]),
    lambda t, _: [each(t.AddToken("始", begin), [WORDS, [WORDS, WORDS]]) for begin in BOTH],
    lambda t, _: each(t.Truncate(2), [WORDS, [[1, 2, 3]], [1]]),
    lambda t, _: [t.TruncateSequencePair(n)(np.arange(a), np.arange(6)) for n in (2, 5, 20) for a in (1, 4, 6, 9)],
    lambda t, _: [each(t.SlidingWindow(width, -1), [WORDS, [1, 2, 3]]) for width in (2, 9)],
    lambda t, _: each(t.Ngram([1, 2, 3, 9], ("_", 2), (">", 1), "-"), [WORDS]),
    lambda t, _: [t.to_str(np.array(["北".encode(code)]), code) for code in ("utf8", "gbk")],
    lambda t, _: [t.to_bytes(np.array(value), "gbk") for value in ("北", WORDS)],
    lambda t, _: [each(t.Lookup(vocab(t), unknown), [WORDS, "x", [WORDS]]) for unknown in ("hello", "<pad>")],
    lambda t, _: [t.Vocab.from_list(["b", "", "a"], ["x", "y"], first).vocab() for first in BOTH],
    lambda t, _: [t.Vocab.from_dict({"a": 7, "b": 3}).ids_to_tokens(ids) for ids in (3, [7], [], np.array([9, 3]))],
    lambda t, _: [t.Vocab.from_dict({"a": 7}).tokens_to_ids(words) for words in ("x", ["a"], [], np.array(["a", "x"]))],
    lambda t, saved: [
        t.Vocab.from_file(saved("a;x,1\n\n b,2;\n北 \nc\n"), *arguments).vocab()
        for arguments in ((), (",;",), (",", 2, ["<pad>"]), ("", None, ["<pad>"], False))
    ],
    lambda t, saved: [
        each(t.ToVectors(t.Vectors.from_file(saved(VECTORS), most), *options), ["play", [WORDS], ["Ab", "PLAY", "É"]])
        for most in (None, 0, 1)
        for options in ((), ([7, 8.5], True))
    ],
    lambda t, saved: t.ToVectors(t.GloVe.from_file(saved(VECTORS, "glove.6B.2d.txt")))(WORDS),
    lambda t, saved: t.ToVectors(t.FastText.from_file(saved(f"8 2\n{VECTORS}", "a.vec"), 2))(WORDS),
    lambda t, saved: [t.ToVectors(t.CharNGram.from_file(saved(VECTORS)), [9, 9], o)([*WORDS, "PLAY"]) for o in BOTH],
    lambda t, saved: [each(t.JiebaTokenizer(saved(HMM), saved(DICTIONARY), m, True), CHINESE[:2]) for m in t.JiebaMode],
    lambda t, saved: [
        after(t.JiebaTokenizer(saved(HMM), saved(DICTIONARY), mode), *change)
        for mode in t.JiebaMode
        for change in (
            *(("add_word", "京欢", frequency) for frequency in (None, 1, 9, 10)),
            ("add_word", "欢迎你"),
            ("add_dict", {"京欢": 100, "迎你": 2}),
            ("add_dict", saved("京欢 100\n\n 迎你\nab\t3\n")),
        )
    ],
    lambda t, saved: [
        each(t.SentencePieceTokenizer(model, kind), ["hello 北京 z<x>", ""])
        for model in (
            trained(t, saved, "BPE", 30, user_defined_symbols="<x>,<y>", pad_id="3", model_prefix="unused"),
            trained(t, saved, "CHAR", 30),
            trained(t, saved, "WORD", 6),
        )
        for kind in t.SPieceTokenizerOutType
    ],
]
