"""Text datasets."""

import json

from loaders.miniatures import lines

WORDS = "the quick brown fox jumps over a lazy dog near the old café while rain falls on green hills "


def sentence(part, i):
    return f"{part} {i} {WORDS[i % 7 : 30 + i * 13 % 60].strip()}"


def quoted_csv(n, fields):
    for part in ("train", "test"):
        texts = ['say ""hi"", twice', "one\\ntwo \\$3", ""]
        rows = ([str(i % 4 + 1), *[texts[(i + k) % 3] for k in range(fields - 2)], sentence(part, i)] for i in range(n))
        yield lines(f"{part}.csv", (",".join(f'"{cell}"' for cell in row) for row in rows))
    yield lines("classes.txt", ["World", "Sports"])


def two_field_csv(n):
    return quoted_csv(n, 2)


def three_field_csv(n):
    return quoted_csv(n, 3)


def four_field_csv(n):
    return quoted_csv(n, 4)


def dbpedia(n):
    """The class is not quoted, and the content starts with a space."""
    for part in ("train", "test"):
        yield lines(f"{part}.csv", (f'{i % 14 + 1},"Name, {i}"," {sentence(part, i)} ""x""."' for i in range(n)))


def sst2(n):
    for part in ("train", "dev"):
        yield lines(
            f"{part}.tsv", ["sentence\tlabel", *(f"it 's , `` {sentence(part, i)} '' \t{i % 2}" for i in range(n))]
        )
    yield lines("test.tsv", ["index\tsentence", *(f"{i}\t{sentence('test', i)} ." for i in range(n))])


def penn_treebank(n):
    for part in ("train", "valid", "test"):
        yield lines(f"ptb.{part}.txt", (f" {sentence(part, i)} <unk> N " for i in range(n)))


def wiki_text(n):
    for part in ("train", "valid", "test"):
        yield lines(
            f"wiki.{part}.tokens", [" ", " = Title = ", " ", *(f" {sentence(part, i)} @-@ " for i in range(n)), " "]
        )


def enwik9(n):
    """It has empty lines, and is cut off in mid-line."""
    body = "".join(f"    <text>{sentence('page', i)}\n\n" for i in range(n))
    yield "enwik9", f"<mediawiki>\n  <page>\n{body}cut of"


def imdb(n):
    for part in ("train", "test"):
        for label, stars in (("pos", 9), ("neg", 2), ("unsup", 0))[: 3 if part == "train" else 2]:
            yield from (
                (f"{part}/{label}/{i + 9}_{stars}.txt", f"{sentence(part + label, i)}<br /><br />\x85Fin")
                for i in range(n)
            )
        yield lines(f"{part}/urls_pos.txt", ["http://example.com/title/1"])


def conll2000(n):
    for part in ("train", "test"):
        yield lines(
            f"{part}.txt",
            (
                "".join(f"{word} NN{k} B-NP\n" for k, word in enumerate([*sentence(part, i).split(), "#"]))
                for i in range(n)
            ),
        )


def udpos(n):
    for part in ("train", "dev", "test"):
        yield lines(
            f"en-ud-tag.v2.{part}.txt",
            ("".join(f"{word}\tNOUN\tNN{k}\n" for k, word in enumerate(sentence(part, i).split())) for i in range(n)),
        )
    yield lines("README.txt", ["Universal Dependencies"])


def multi30k(n):
    """The training files end with an empty line."""
    for stem in ("training/train", "validation/val", "mmt16_task1_test/test"):
        for language in ("en", "de"):
            yield lines(
                f"{stem}.{language}", [sentence(stem + language, i) for i in range(n)] + [""] * ("train" in stem)
            )


def iwslt_pair(folder, year, pair, sets, n):
    for language in pair.split("-"):
        tags = ["<url>http://example.com/talks/1</url>", "<keywords>talks, a</keywords>", "<speaker>A. Name</speaker>"]
        tags += ["<talkid>1</talkid>", "<title>A title</title>", "<description>About it.</description>"]
        talk = [
            f" {sentence(pair + language, i)} &amp; <3 " if i == 1 else sentence(pair + language, i) for i in range(n)
        ]
        end = ["<reviewer></reviewer>", '<translator href="http://example.com/1">B. Name</translator>']
        if year == 17:
            tags, end = ['<doc docid="1" genre="lectures">', *tags], [*end, "</doc>"]
        yield lines(f"{folder}/train.tags.{pair}.{language}", tags + talk + end)
        for name in sets:
            segments = [f'<seg id="{i + 1}"> {sentence(name + pair + language, i)} &amp; "so" </seg>' for i in range(n)]
            kind = "srcset" if pair.startswith(language) else "refset"
            documents = [
                line
                for some in (segments[:1], segments[1:])
                for line in ['<doc docid="1">', *tags[-3:], *some, "</doc>"]
            ]
            start = ['<?xml version="1.0" encoding="UTF-8"?>', "<mteval>", f'<{kind} setid="{name}">']
            yield lines(
                f"{folder}/IWSLT{year}.TED.{name}.{pair}.{language}.xml",
                [*start, *documents, f"</{kind}>", "</mteval>"],
            )


def iwslt2016(n):
    for pair in ("de-en", "en-fr"):
        yield from iwslt_pair(
            f"texts/{pair.replace('-', '/')}/{pair}", 16, pair, ("dev2010", "tst2012", "tst2013", "tst2014"), n
        )


def iwslt2017(n):
    for pair in ("de-en", "ro-it"):
        yield from iwslt_pair("texts/DeEnItNlRo/DeEnItNlRo/DeEnItNlRo-DeEnItNlRo", 17, pair, ("dev2010", "tst2010"), n)


def squad(n, version="1.1"):
    def question(part, i):
        answers = [{"answer_start": i + k, "text": f"answer {i}" + "s" * k} for k in range(1 if part == "train" else 3)]
        asked = {"answers": answers, "question": f"What of {i}? ", "id": f"{i:x}"}
        if version == "2.0":
            asked |= (
                {"is_impossible": True, "answers": [], "plausible_answers": answers}
                if i % 2
                else {"is_impossible": False}
            )
        return asked

    for part in ("train", "dev"):
        paragraphs = [
            {"context": sentence(part, i), "qas": [question(part, i), question(part, i + 1)]} for i in range(0, n, 2)
        ]
        yield (
            f"{part}-v{version}.json",
            json.dumps({"data": [{"title": "A", "paragraphs": paragraphs}], "version": version}),
        )


def squad2(n):
    return squad(n, "2.0")


def clue(n):
    def tasks(i):
        text = f"第{i}个“句子”" + "很长" * (i % 9)
        yield "afqmc", {"sentence1": text, "sentence2": "花呗"}, {"label": str(i % 2)}
        yield (
            "tnews",
            {"sentence": text, "keywords": "股票,新股" * (i % 2)},
            {"label": "104", "label_desc": "news_finance"},
        )
        yield "iflytek", {"sentence": text}, {"label": "11", "label_des": "薅羊毛"}
        yield "cmnli", {"sentence1": text, "sentence2": "另一句"}, {"label": ("neutral", "-")[i % 2]}
        target = {"span2_index": 37 + i, "span1_index": 5, "span1_text": "床", "span2_text": "它"}
        yield "wsc", {"target": target, "idx": i, "text": text}, {"label": "false"}
        yield "csl", {"id": i, "abst": text, "keyword": ["电路", "测试方法", "仿真"][: 1 + i % 3]}, {"label": "1"}

    files = {}
    for i in range(n):
        for task, row, answer in tasks(i):
            for part, whole in (("train", row | answer), ("dev", answer | row), ("test", {"id": i} | row)):
                files.setdefault(f"{task}/{part}.json", []).append(json.dumps(whole, ensure_ascii=False))
    yield from (lines(name, rows) for name, rows in files.items())
