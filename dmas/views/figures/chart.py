"""A figure that can be drawn at a journal's column widths, with its labels and the table behind it."""

import io
import itertools
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from nbconvert.filters import escape_latex

from dmas.paths import write_file
from dmas.protocol.errors import InputError
from dmas.views.drawing.palette import INK, MUTED, RULE
from dmas.views.drawing.wording import clipped, printable

WIDTHS = {1: 3.5, 2: 7.16}  # inches, by columns, as in IEEE's templates
FORMATS: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}  # undated
MAX_PANELS = 48
SCREEN_DPI = 125

_STYLE = {
    **sns.axes_style("ticks"),
    **{f"axes.spines.{side}": False for side in ("top", "right")},
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width", "grid.linewidth"), 0.5),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
    **{"lines.linewidth": 1.1, "lines.markersize": 3.5, "text.color": INK, "grid.color": RULE},
    "font.sans-serif": ["DejaVu Sans"],  # matplotlib's own, so that it is the same everywhere
    "text.parse_math": False,  # a name from a user stays text
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",  # text stays text, to search and to edit
    "svg.hashsalt": "dmas",
    "savefig.dpi": 200,
}


class _Printable(Figure):
    """Shows itself in a notebook without pyplot, and is saved with the fonts that publishers accept."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context(_STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", SCREEN_DPI)


@dataclass(frozen=True)
class Panel:
    """One pair of axes. What `draw` labels goes into the figure's legend."""

    title: str
    draw: Callable[[Axes], object]


@dataclass(frozen=True, repr=False, eq=False)
class Chart:
    """A notebook shows it two columns wide. `figure` gives matplotlib's, to change; `table` holds its numbers.

    `title` is the question that it answers, `answer` what its rows say to that, and `caption` their conditions.
    """

    title: str
    panels: Sequence[Panel]
    x: str
    y: str
    caption: str
    table: pd.DataFrame
    height: float = 1.65  # inches, of a panel
    wide: bool = False  # its panels need a column each
    floor: float | None = 0  # of the y axis, which a wide interval may not push lower
    answer: str = ""

    def __repr__(self) -> str:
        return f"Chart({self.title!r})"

    def figure(self, columns: int = 2) -> Figure:
        """Drawn at its printed size, one column wide or two."""
        if columns not in WIDTHS:
            raise InputError(f"a figure is 1 or 2 columns wide, not {columns!r}")
        if not 0 < len(self.panels) <= MAX_PANELS:
            raise InputError(f"these rows make {len(self.panels)} panels, and a figure has from 1 to {MAX_PANELS}")
        across, width = self._across(columns), WIDTHS[columns]
        down = math.ceil(len(self.panels) / across)
        texts = ((self.title, 12.5), (self.answer, 18), (self.caption, 21))  # and their characters to the inch
        title, answer, caption = (_lines(text, int(width * density)) for text, density in texts)
        heads = [_lines(clipped(panel.title, 120), int(width / across * 13)) for panel in self.panels]
        height = down * (self.height + 0.13 * max(1, *map(len, heads)) - 0.13) + 0.65
        height += 0.15 * len(title) + 0.12 * len(answer) + 0.1 * len(caption)
        with mpl.rc_context(_STYLE):
            figure = _Printable((width, height), layout="constrained")
            body = figure.subfigures(squeeze=False)[0, 0]  # or the legend and the title would share one margin
            grid = list(body.subplots(down, across, sharey=True, squeeze=False).flat)
            for at, (axes, panel) in enumerate(zip(grid, self.panels, strict=False)):
                panel.draw(axes)
                axes.set_title("\n".join(heads[at]))
                x, y = self.x if at + across >= len(self.panels) else "", "" if at % across else self.y
                axes.set_xlabel("\n".join(_lines(x, int(width / across * 13))), visible=True)
                axes.set_ylabel("\n".join(_lines(y, int(self.height * 15))), visible=True)
            for axes in grid:
                axes.set_ylim(bottom=self.floor)
            for spare in grid[len(self.panels) :]:
                spare.remove()
            _legend(body, columns)
            figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize=9, weight="bold")
            body.supxlabel("\n".join(answer), x=0.01, ha="left", fontsize=7)
            figure.supxlabel("\n".join(caption), x=0.01, ha="left", fontsize=6, color=MUTED)
            figure.draw_without_rendering()  # ticks are made on demand, and take the style of that moment
            figure.set_figheight(height + down * max(map(_turn_crowded_ticks, body.axes)) / figure.dpi)
        return figure

    def save(self, path: str | Path, columns: int = 2) -> None:
        """Write the figure as a `.pdf`, `.svg` or `.png` file, or its table as `.tex`."""
        form = Path(path).suffix.lower().lstrip(".")
        if form not in (*FORMATS, "tex"):
            raise InputError(
                f"a figure is saved as .pdf, .svg or .png, and its table as .tex, not as {Path(path).name}"
            )
        write_file(path, self._latex().encode() if form == "tex" else rendered(self.figure(columns), form))

    def _repr_png_(self) -> bytes:
        return rendered(self.figure(), "png", SCREEN_DPI)

    def _latex(self) -> str:
        """A table for the `booktabs` package."""
        caption = f"{self.title} {self.caption}".replace("Error bars:", "Margins:")
        escaped = escape_latex(" ".join(caption.split()))
        table = self.table.to_latex(index=False, escape=True, caption=escaped)
        return table.replace("±", r"$\pm$").replace("σ", r"$\sigma$")

    def _across(self, columns: int) -> int:
        most = columns if self.wide else 2 * columns if len(self.panels) > 3 else 3 if columns == 2 else 1
        return math.ceil(len(self.panels) / math.ceil(len(self.panels) / most))


def rendered(figure: Figure, form: str, dpi: int = 200) -> bytes:
    """The contents of a file in one of `FORMATS`."""
    figure.savefig(file := io.BytesIO(), format=form, dpi=dpi, metadata=FORMATS[form])
    return file.getvalue()


def _turn_crowded_ticks(axes: Axes) -> float:
    """Stand the x axis's labels upright if any two would touch. Gives the pixels of height that this takes."""
    boxes = [label.get_window_extent().padded(1) for label in axes.get_xticklabels() if not label.get_rotation()]
    if not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2)):
        return 0
    axes.tick_params("x", labelrotation=90)
    return max(box.width for box in boxes)


def _lines(text: str, length: int) -> list[str]:
    bound = re.sub(r"(?<=\d) (?=s\b)|(?<=σ) ", "\N{NO-BREAK SPACE}", printable(text))  # a number stays with its unit
    lines = (line for paragraph in bound.splitlines() for line in textwrap.wrap(paragraph, length))
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _legend(figure: SubFigure, columns: int) -> None:
    """One for all the panels."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries = entries | dict(zip(names, handles, strict=True))
        if own := axes.get_legend():
            own.remove()
    if entries:
        fit = sum(len(name) + 6 for name in entries) <= 62 * columns
        options: dict[str, Any] = {"frameon": False, "columnspacing": 1, "handlelength": 1.8, "handletextpad": 0.5}
        across = len(entries) if fit else max(1, min(2 * columns, 56 * columns // (max(map(len, entries)) + 6)))
        figure.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=across, **options)
