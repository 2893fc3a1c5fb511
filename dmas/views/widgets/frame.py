"""The box around every widget: its look, its forms, and the plain picture that a saved notebook keeps of it."""

from secrets import token_hex
from typing import Any

import ipywidgets as ui
from IPython.display import display, update_display

from dmas.views.drawing import palette
from dmas.views.drawing.markup import muted

_WIDGET = "application/vnd.jupyter.widget-view+json"
_STYLE = f"""<style>
.dmas {{ border: 1px solid {palette.NEUTRAL}55; border-radius: 8px; padding: 10px 12px; max-width: 1100px; gap: 4px; }}
.dmas .widget-html, .dmas .widget-html-content {{ line-height: 1.5; min-width: 0; overflow-wrap: anywhere; }}
.dmas .widget-html {{ height: auto; }}
.dmas .widget-box {{ overflow: visible; }}
.dmas table {{ overflow-wrap: normal; }}
.dmas svg {{ display: block; max-width: 100%; height: auto; }}
.dmas .jupyter-button, .dmas input[type=text], .dmas select {{ border-radius: 5px !important; }}
.dmas .jupyter-button.mod-primary {{ background: {palette.PROXY}; color: white; }}
.dmas .widget-toggle-button.mod-active {{ background: {palette.BAD}; color: white; box-shadow: none; }}
.dmas .dmas-field > .widget-html {{ font-size: 11px; margin: 0 3px; }}
{palette.dark_rules('body[data-jp-theme-light="false"] .dmas')}
</style>"""

# A widget is three outputs: this caption, the controls and the picture. While a kernel is behind the controls, only
# they are seen; otherwise only the other two. The script keeps what is typed in a form from JupyterLab's shortcuts.
# It also puts each new picture in its place, because a page that was reloaded has forgotten where updates belong.
_OUTPUT, _LIVE = ".jp-OutputArea-child", ".dmas:not(.jupyter-widgets-disconnected)"
_CAPTION = "This is a saved picture of the widget. To use it, run the notebook up to this cell."
_PREAMBLE = f"""<div class="dmas-caption">{muted(_CAPTION)}</div><style>
{_OUTPUT}:has(.dmas-caption):has(+ * {_LIVE}),
{_OUTPUT}:has(.dmas-caption) + :not(:has({_LIVE})),
{_OUTPUT}:has(.dmas-caption) + :has({_LIVE}) + * {{ display: none; }}
</style><script>
document.addEventListener("focusin", window.dmasFocused ??= ({{ target }}) => {{
  if (target.closest(".dmas")) target.dataset.lmSuppressShortcuts = true;
}});
window.dmasKeep ??= function (_, {{ content: {{ data, metadata }} }}) {{
  for (const {{ outputs }} of metadata?.dmas ? this.model.cells : [])
    for (let at = 0; at < outputs?.length; at++)
      if (outputs.get(at).metadata.dmas === metadata.dmas) outputs.get(at).setData({{ data, metadata }});
}};
for (const tab of window.jupyterapp?.shell.widgets() ?? [])
  if (tab.model?.cells) tab.sessionContext.iopubMessage.connect(dmasKeep, tab);
</script>"""


class Frame(ui.VBox):
    """A subclass fills it with `show`, supplies `picture`, and calls `keep_picture` when that has changed."""

    def __init__(self) -> None:
        super().__init__(_dom_classes=["dmas", "mathjax_ignore", "tex2jax_ignore"])
        self._kept: object = None  # the picture in the notebook, once the widget has been displayed
        self._id = token_hex(8)

    @property
    def picture(self) -> Any:
        """What the widget shows now, as anything that a notebook can display with no kernel."""
        raise NotImplementedError

    def show(self, *parts: ui.Widget) -> None:
        """Set the contents."""
        self.children = [ui.HTML(_STYLE, layout={"display": "none"}), *parts]

    def keep_picture(self) -> None:
        """Put the present `picture` into the notebook, in place of the last."""
        if self._kept and (picture := self.picture) != self._kept:
            self._kept = picture
            update_display(picture, display_id=self._id, metadata={"dmas": self._id})

    def _ipython_display_(self) -> None:
        self._kept = self.picture
        display({"text/html": _PREAMBLE, "text/plain": _CAPTION}, raw=True)
        display({_WIDGET: self._repr_mimebundle_()[_WIDGET]}, raw=True)
        display(self._kept, display_id=self._id, metadata={"dmas": self._id})


def button(label: str, icon: str = "", primary: bool = False) -> ui.Button:
    """A button that is as wide as its label."""
    style = "primary" if primary else ""
    return ui.Button(description=label, icon=icon, button_style=style, layout={"width": "auto", "flex": "none"})


def field(label: str, control: ui.Widget, grow: float = 1) -> ui.VBox:
    """A control under its label. Its CSS class is the label's words, such as `dmas-budget-gwei`."""
    control.layout.width = "auto"
    control.add_class("-".join(["dmas", *"".join(c for c in label.lower() if c.isalpha() or c == " ").split()]))
    layout = {"flex": f"{grow} 1 {110 * grow:.0f}px", "min_width": "0"}
    return ui.VBox([ui.HTML(muted(label)), control], layout=layout, _dom_classes=["dmas-field"])


def offer(menu: ui.Widget, options: list[tuple[str, str]]) -> None:
    """Set a menu's labels and values. The choice stays if it is among them, and otherwise it is the first."""
    chosen, values = menu.value, [value for _, value in options]
    if tuple(options) != menu.options:
        menu.options = tuple(options)
        menu.value = chosen if chosen in values else next(iter(values), None)


def row(*parts: ui.Widget, align: str = "flex-end") -> ui.HBox:
    """Widgets side by side, or in several rows if the window is narrow."""
    return ui.HBox(parts, layout={"align_items": align, "grid_gap": "6px", "flex_flow": "row wrap"})
