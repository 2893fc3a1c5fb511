"""What the fork server imports, so that no process that a test starts has to."""

import gc
import importlib
import pkgutil

import bm25s  # noqa: F401

import dmas.cli
from dmas.protocol.model import Model

for name in (
    *(f"dmas.cli.{module.name}" for module in pkgutil.iter_modules(dmas.cli.__path__)),
    *("dmas.serving", "dmas.audit", "dmas.catalog.choices", "dmas.storage.state", "dmas.settlement.escrow"),
    *("dmas.settlement.warranty", "benchmarks.crash_agents", "tests.network.tripwire", "pytest"),
):
    importlib.import_module(name)

models = Model.__subclasses__()
for model in models:  # each is otherwise built on its first use
    model.model_rebuild()
    models += model.__subclasses__()
gc.freeze()
