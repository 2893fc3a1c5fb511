"""A canvas to draw on, and the picture that comes of it."""

import io
import textwrap
from base64 import b64encode
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import resvg_py
from PIL import Image, ImageFont

from dmas.paths import write_file
from dmas.protocol.errors import InputError
from dmas.views.drawing import palette
from dmas.views.drawing.palette import INK, MUTED, PAPER, RULE
from dmas.views.drawing.wording import clipped, printable

COLUMN = 540  # a picture this wide can be read in a window of 900 pixels, beside the file browser

_FONTS = "Helvetica, Arial, Liberation Sans, DejaVu Sans, sans-serif"
_ZOOM = 2  # a PNG stays sharp on a projector


@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing. A notebook shows it, and `save` writes it."""

    title: str
    width: float
    height: float
    body: str

    def __repr__(self) -> str:
        return f"Picture({self.title!r})"

    @property
    def svg(self) -> str:
        """A file's text. It follows the viewer's light or dark theme."""
        return self.element(f"<style>@media (prefers-color-scheme:dark){{{palette.dark_rules()}}}</style>")

    @property
    def png(self) -> bytes:
        """A file's bytes, at twice the size."""
        fonts = [_font_file(bold) for bold in (False, True)]
        svg = self.element().replace(_FONTS, "DejaVu Sans", 1)  # matplotlib's copy, so it is the same everywhere
        drawn = resvg_py.svg_to_bytes(svg_string=svg, zoom=_ZOOM, font_files=fonts)
        small = io.BytesIO()
        Image.open(io.BytesIO(bytes(drawn))).convert("RGB").quantize(256).save(small, "png")
        return small.getvalue()

    def save(self, path: str | Path) -> None:
        """Write an `.svg` or a `.png` file."""
        path = Path(path)
        if path.suffix.lower() not in (".svg", ".png"):
            raise InputError(f"a picture is saved as .svg or .png, not as {path.name}")
        write_file(path, self.svg.encode() if path.suffix.lower() == ".svg" else self.png)

    def element(self, style: str = "") -> str:
        """The `<svg>` element, for a page that brings its own theme."""
        size = f'width="{self.width:.0f}" height="{self.height:.0f}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {self.width:.0f} {self.height:.0f}" '
            f'font-family="{_FONTS}" role="img">{style}<rect {size} fill="{PAPER}"/>{self.body}</svg>'
        )

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, str], dict[str, Any]]:
        # JupyterLab shows no SVG in a notebook that it has not run yet, so the PNG goes along.
        data = {"image/svg+xml": self.svg, "image/png": b64encode(self.png).decode(), "text/plain": repr(self)}
        return data, {"image/png": {"width": round(self.width)}}


class Canvas:
    """Shapes and text, in pixels from the top left. Text is always escaped."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def picture(self, title: str, width: float, height: float) -> Picture:
        """What has been drawn."""
        return Picture(title, width, height, "".join(self._parts))

    def add(self, tag: str, text: str | None = None, **attributes: object) -> None:
        """Any SVG element."""
        given = {name.replace("_", "-"): _number(value) for name, value in attributes.items() if value is not None}
        element = ElementTree.Element(tag, given)
        element.text = text
        self._parts.append(ElementTree.tostring(element, encoding="unicode"))

    def place(self, picture: Picture, x: float, y: float) -> None:
        """Another picture, with its corner here."""
        self._parts.append(f'<g transform="translate({x:.0f} {y:.0f})">{picture.body}</g>')

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float = 12,
        fill: str = INK,
        anchor: str = "start",
        bold: bool = False,
    ) -> None:
        """One line, centred vertically on `y`."""
        line, weight = " ".join(printable(text).split()), "bold" if bold else None
        self.add(
            "text", line, x=x, y=y + size * 0.35, font_size=size, fill=fill, text_anchor=anchor, font_weight=weight
        )

    def box(self, x: float, y: float, width: float, height: float, fill: str, radius: float = 5, **more: Any) -> None:
        """A rectangle."""
        self.add("rect", x=x, y=y, width=width, height=height, rx=radius, fill=fill, **more)

    def tinted(self, x: float, y: float, width: float, height: float, colour: str, **more: Any) -> None:
        """An outlined rectangle that text reads well on, in either theme."""
        self.box(x, y, width, height, PAPER)
        self.box(x, y, width, height, colour, fill_opacity=0.16, stroke=colour, **more)

    def line(self, x1: float, y1: float, x2: float, y2: float, colour: str = RULE, **more: Any) -> None:
        """A straight line."""
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **more)

    def arrowhead(self, x: float, y: float, colour: str, direction: int = 1, size: float = 7) -> None:
        """An arrowhead with its tip here, pointing right (1) or left (-1)."""
        back = x - size * direction
        self.add("path", d=f"M{x:.1f} {y:.1f}L{back:.1f} {y - size / 2:.1f}v{size}z", fill=colour)

    def badge(self, x: float, y: float, label: object, fill: str = INK, radius: float = 9) -> None:
        """A number in a disc."""
        self.add("circle", cx=x, cy=y, r=radius, fill=fill)
        self.text(x, y, str(label), 11 if len(str(label)) < 2 else 19 / len(str(label)), PAPER, "middle", bold=True)

    def legend(self, x: float, y: float, entries: dict[str, str]) -> float:
        """Labels with their colours, in a row. Gives where the row ends."""
        for label, colour in entries.items():
            self.box(x, y - 5, 10, 10, colour, 2)
            self.text(x + 15, y, label, 11, MUTED)
            x += text_width(label, 11) + 26
        return x


def side_by_side(title: str, pictures: dict[str, Picture], width: float = 1_000) -> Picture:
    """Pictures under their headings, in as many rows as `width` asks for."""
    canvas, x, y, right, bottom = Canvas(), 0.0, 0.0, 0.0, 0.0
    for heading, picture in pictures.items():
        if x and x + picture.width > width:
            x, y = 0, bottom + 8
        canvas.text(x + 12, y + 16, fitted(heading, picture.width - 24, 14, bold=True), 14, bold=True)
        canvas.place(picture, x, y + 26)
        x += picture.width + 12
        right, bottom = max(right, x - 12), max(bottom, y + 26 + picture.height)
    return canvas.picture(title, right, bottom)


@lru_cache(maxsize=8_192)
def text_width(text: str, size: float = 12, bold: bool = False) -> float:
    """In DejaVu Sans, the widest of the fonts that a picture may be shown in. Ideographs count as squares."""
    ideographs = sum(char >= "\u2e80" for char in text)
    return (float(_font(bold).getlength(" ".join(printable(text).split()))) / 100 + 0.45 * ideographs) * size


def fitted(text: str, width: float, size: float = 12, bold: bool = False) -> str:
    """`text`, cut short if it is wider than `width`."""
    text = clipped(" ".join(text.split()), max(2, int(width / size * 4)))
    while len(text) > 1 and text_width(text, size, bold) > width:
        text = clipped(text, len(text) - 1)
    return text


def wrapped(text: str, width: float, size: float = 12, most: int = 3) -> list[str]:
    """`text` in up to `most` lines."""
    lines = textwrap.wrap(text[:2_000], max(4, int(width / size / 0.56)))
    lines[most - 1 :] = [" ".join(lines[most - 1 :])] if len(lines) >= most else []
    return [fitted(line, width, size) for line in lines]


def _number(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else str(value)


def _font_file(bold: bool) -> str:
    return str(files("matplotlib") / "mpl-data" / "fonts" / "ttf" / f"DejaVuSans{'-Bold' if bold else ''}.ttf")


@cache
def _font(bold: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_font_file(bold), 100)
