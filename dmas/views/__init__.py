"""Diagrams, tables and widgets, drawn from a run's events. Importing this gives the core's objects rich displays.

The public names are listed in `__init__.pyi`. Each is imported when it is first used.
"""

import lazy_loader

from dmas.views.displays import register

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register()
