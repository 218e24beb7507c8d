"""Text transforms, with the names and signatures of `mindspore.dataset.text`.

Patterns, Unicode scripts, SentencePiece and BERT's tokenizers need the `text` extra. Patterns are spelt as in ICU and
run on the `regex` package. Case and normal forms follow the Unicode version of your Python. Files are UTF-8, at a path
or a URL.

A tokenizer takes one string, as text or UTF-8 bytes, so it comes before `batch`. As in MindSpore, a text without tokens
gives one empty token, except in `PythonTokenizer` and `SentencePieceTokenizer`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
