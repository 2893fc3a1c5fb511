"""A widget over result rows. What it shows and saves follows from its controls and the rows, and from nothing else."""

from functools import partial
from os.path import isfile
from pathlib import Path
from typing import Any

import ipywidgets as ui
from IPython.display import Image

from dmas.experiments.results import Results
from dmas.experiments.summary import described, varied
from dmas.protocol.errors import DmasError, InputError
from dmas.views.drawing.markup import Html, muted, paragraph
from dmas.views.drawing.tables import table
from dmas.views.failures import error_card
from dmas.views.figures.chart import SCREEN_DPI, WIDTHS, Chart, rendered
from dmas.views.figures.layout import name_of, places
from dmas.views.figures.plots import METRICS, compare
from dmas.views.figures.portfolio import plots_for
from dmas.views.widgets.frame import Frame, button, field, row

_OWN = "Your own: choose what to show, and against what"
_SCROLLING = '<div style="overflow-x:auto;overflow-wrap:normal">{}</div>'  # a narrow window breaks no word


def explore(results: Results) -> "FigureExplorer":
    """Choose a figure of these rows and filter them. The widget's `chart` is what it shows, and `save` writes that."""
    if results.runs.empty:
        raise InputError("there are no rows to explore")
    return FigureExplorer(results)


class FigureExplorer(Frame):
    """The scenario decides what the other menus offer: its figures, and a filter for each parameter that it varies."""

    def __init__(self, results: Results) -> None:
        super().__init__()
        self._results = results
        self.scenario = ui.Dropdown(options=list(results.requests["scenario"].value_counts().index))
        self.metric = ui.Dropdown(options=[(label, name) for name, (label, _) in METRICS.items()])
        self.columns = ui.Dropdown(options=[("two columns", 2), ("one column", 1)])
        self.file, self.export = ui.Text("figure.pdf"), button("Save", "download", primary=True)
        self.image, self.numbers, self.notice = ui.Image(layout={"max_width": "100%"}), ui.HTML(), ui.HTML()
        self._menus = ui.VBox()
        export = row(field("Width", self.columns), field("File (.pdf, .svg, .png or .tex)", self.file, 2), self.export)
        self.show(self._menus, export, self.notice, ui.Box([self.image], layout={"overflow": "auto"}), self.numbers)

        self.scenario.observe(self._offer, "value")
        self.metric.observe(self._draw, "value")
        self.columns.observe(self._draw, "value")
        self.file.observe(self._name_button, "value")
        self.file.on_msg(lambda _, message, buffers: message.get("event") == "submit" and self.export.click())
        self.export.on_click(self._export)
        self._offer()

    @property
    def chart(self) -> Chart:
        """The figure that the controls ask for."""
        chosen = {name: value for menu in self.filters.values() for name, value in menu.value.items()}
        rows = self._results.only(scenario=self.scenario.value, **chosen)
        if rows.runs.empty:
            raise InputError(f"no run of {self.scenario.value} has all of these: {described(chosen)}")
        own = partial(compare, metric=self.metric.value, axis=self.axis.value)
        return self._plots.get(self.figure.value, own)(rows)

    @property
    def picture(self) -> Any:
        """The figure, or why there is none."""
        return Image(self.image.value) if self.image.value else Html(self.numbers.value, "There is no such figure.")

    def save(self, path: str | Path) -> None:
        """Write the figure that is shown, at its width, as `.pdf`, `.svg` or `.png`; or its table, as `.tex`."""
        self.chart.save(path, self.columns.value)

    def _offer(self, change: object = None) -> None:
        rows = self._results.only(scenario=self.scenario.value)
        self._plots = {plot(rows).title: plot for _, plot in plots_for(rows)}
        self.figure = ui.Dropdown(options=[*self._plots, _OWN])
        axes = [*varied(rows.runs, "settlement"), "settlement"]
        self.axis = ui.Dropdown(options=[(name_of(name), name) for name in axes])
        self.filters = {
            name: ui.Dropdown(options=[("all", {}), *((t, {name: v}) for v, t in places(rows.runs, name).items())])
            for name in varied(rows.runs)
        }
        for menu in (self.figure, self.axis, *self.filters.values()):
            menu.observe(self._draw, "value")
        self._own = row(field("Show", self.metric), field("Against", self.axis))
        self._menus.children = [
            row(field("Scenario", self.scenario), field("Figure", self.figure, 3)),
            self._own,
            row(*(field(name_of(name), menu) for name, menu in self.filters.items())),
        ]
        self._draw()

    def _draw(self, change: object = None) -> None:
        self._own.layout.display = None if self.figure.value == _OWN else "none"
        try:
            chart = self.chart
            self.image.value = rendered(chart.figure(self.columns.value), "png", SCREEN_DPI)
            self.numbers.value = _SCROLLING.format(table(chart.table).markup) + muted(chart.caption)
        except DmasError as error:
            self.image.value, self.numbers.value = b"", paragraph(f"There is no such figure: {error}.")
        inches = WIDTHS[self.columns.value]
        self.image.layout.width, self.image.layout.min_width = f"{inches * SCREEN_DPI:.0f}px", f"{inches}in"
        self.image.layout.display = None if self.image.value else "none"
        self._name_button()
        self.keep_picture()

    def _name_button(self, change: object = None) -> None:
        self.notice.value = ""
        self.export.disabled = not self.image.value
        self.export.description = "Replace" if isfile(self.file.value.strip()) else "Save"  # noqa: PTH113  (never raises)

    def _export(self, clicked: object) -> None:
        try:
            self.save(path := Path(self.file.value.strip()))
            said = muted(f"Saved to {path.resolve()}")
        except DmasError as error:
            said = error_card(error)
        self._name_button()
        self.notice.value = said
