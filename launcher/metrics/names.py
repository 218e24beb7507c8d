"""What a printed name means: a loss, a score, some other figure, or no metric at all."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, Optional

Goal = Optional[Literal["min", "max"]]


def _any_word(words: str) -> re.Pattern[str]:
    """Match one of `words` as a whole part of a name, as `loss` is in `val_loss2` and not in `glossary`."""
    return re.compile(f"(?<![a-z])(?:{'|'.join(words.split())})(?![a-z])")


_LOSS = _any_word("[a-z]{0,8}(?<!g)loss(?:es)? 损失")
_LOWER = _any_word("err error ppl perplexity wer cer mse rmse mae fid nll lbox lboxl lobj lcls lseg dfl")
_HIGHER = _any_word(
    r"acc accuracy top_?\d+ m?ap f1 f-?score hmean auc precision recall m?iou dice bleu rouge psnr ssim score reward "
    "准确率 精度"
)
# Clocks, counters and settings, and a script's own running best.
_NO_METRIC = _any_word(
    "best time times eta cost elapsed ms seconds epochs? steps? iters? iteration batch rank pid id port line code "
    "size num scale weight thres thresh threshold interval overflow cond seed version device info warning"
)
# An exception, a logger's "train.py:12", an address, or a bare stage as in "time: 9.5(train: 6.0, val: 3.5)".
_NOT_A_NAME = re.compile(
    r"[A-Za-z](Error|Exception|Exit)$|\.(py|cc|cpp|h|sh|log|com|cn|org)$"
    r"|^(Error|ERROR|localhost|cuda|[cgn]pu|train|val|eval|test)$"
)


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name.lower()))


@lru_cache(maxsize=1024)
def goal_of(name: str) -> Goal:
    """Whether lower or higher is better, if the name tells."""
    if is_loss(name) or _LOWER.search(name.lower()):
        return "min"
    return "max" if _HIGHER.search(name.lower()) else None


def may_be_metric(name: str) -> bool:
    return not (_NO_METRIC.search(name.lower()) or _NOT_A_NAME.search(name))
