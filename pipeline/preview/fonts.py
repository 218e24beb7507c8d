"""Text on pictures, in the best font that the machine has."""

from __future__ import annotations

from PIL import ImageFont

from mslaunch.pipeline.errors import DataError

# Pillow looks for these in the system's and the user's font folders. All but the last three have Chinese.
FONTS = (
    *("NotoSansCJK-Regular.ttc", "NotoSansCJKsc-Regular.otf", "NotoSansSC-Regular.otf", "SourceHanSansSC-Regular.otf"),
    *("wqy-microhei.ttc", "wqy-zenhei.ttc", "PingFang.ttc", "Hiragino Sans GB.ttc", "msyh.ttc", "simhei.ttf"),
    *("DejaVuSans.ttf", "LiberationSans-Regular.ttf", "Arial.ttf"),
)
SIZE = 13
NO_CHARACTER = "\uffff"


class Typesetter:
    """A character that the font lacks is written as its code, and noted in `missing`."""

    def __init__(self, file: str | None = None) -> None:
        self.font = _load(file)
        self.missing: set[str] = set()
        self._blank = self._shape(NO_CHARACTER)

    def _shape(self, character: str) -> bytes:
        return bytes(self.font.getmask(character))

    def spelt(self, text: str) -> str:
        text = text if self._shape("×") != self._blank else text.replace("×", "x")
        self.missing |= {each for each in set(text) if not each.isascii() and self._shape(each) == self._blank}
        return "".join(ascii(each)[1:-1] if each in self.missing else each for each in text)

    def fitted(self, text: str, width: float, keep_end: bool = False) -> str:
        """Cut short, with dots, to fit."""
        text = self.spelt(text)
        if self.font.getlength(text) <= width:
            return text
        cuts = (
            f"...{text[-n:]}" if keep_end else f"{text[:n]}..." for n in range(min(len(text), int(width) // 3), 0, -1)
        )
        return next((cut for cut in cuts if self.font.getlength(cut) <= width), "...")

    def wrapped(self, text: str, width: float) -> list[str]:
        lines = [""]
        for word in self.spelt(text).split(" "):
            if lines[-1] and self.font.getlength(f"{lines[-1]} {word}") > width:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".lstrip()
        return [self.fitted(line, width) for line in lines]


def _load(file: str | None) -> ImageFont.FreeTypeFont:
    for name in [file] if file else FONTS:
        try:
            return ImageFont.truetype(name, SIZE)
        except OSError:
            continue
    if file:
        raise DataError(f"{file} is missing or is not a font. Give a .ttf, .ttc or .otf file.")
    try:
        return ImageFont.load_default(SIZE)  # type: ignore[return-value]
    except TypeError:
        raise DataError("No font was found. Give one with --font, or upgrade Pillow to 10.1 or later.") from None
