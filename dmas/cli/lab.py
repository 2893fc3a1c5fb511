"""`dmas lab`."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from dmas import paths
from dmas.cli import common as cli

TOUR = "notebooks/00_tour.ipynb"
_DEFAULTS = Path(__file__).with_name("jupyter")  # JupyterLab's settings, where a user has not chosen: no news prompt


@cli.app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
    context: typer.Context,
    folder: Annotated[
        str | None,
        typer.Argument(metavar="[DIR]", help="Default: the checkout, the copy that you are in, or dmas-course."),
    ] = None,
) -> None:
    """Open the course in JupyterLab.

    Outside a checkout, or given DIR, it first copies the course there, overwriting nothing. Options such as
    --no-browser and --port=9000 go to JupyterLab.
    """
    options = context.args
    if folder and folder.startswith("-"):
        options.insert(0, folder)
        folder = None
    root = Path(folder).resolve() if folder else _default_folder()
    if root != paths.ROOT:
        cli.note(f"Copied {copy_course(root)} new files to {root}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        options = ["--allow-root", *options]
    # This environment's kernel and programs, even if the user has a `python3` kernel of their own.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    settings = filter(None, [os.environ.get("JUPYTER_CONFIG_PATH"), str(_DEFAULTS)])
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(settings)

    if os.name != "nt":  # in the terminal, a login shell would reset PATH
        options = [
            f"--ServerApp.terminado_settings={ {'shell_command': [os.environ.get('SHELL') or 'sh']}!r}",
            *options,
        ]
    # After a reload of the page, a widget needs the app to keep its saved picture up to date.
    options = ["--LabApp.expose_app_in_browser=True", *options]
    trust_course()

    from jupyterlab.labapp import LabApp

    LabApp.launch_instance([f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/lab/tree/{TOUR}", *options])


def trust_course() -> None:
    """Sign the shipped notebooks. On reloading one that has any unsigned output, JupyterLab drops its live widgets."""
    import nbformat.sign

    with nbformat.sign.NotebookNotary() as notary:
        for path in paths.NOTEBOOKS.glob("*.ipynb"):
            notary.sign(nbformat.read(path, as_version=4))


def _default_folder() -> Path:
    """A student who starts from inside their copy gets that copy, not an empty one nested in it."""
    if paths.IN_CHECKOUT:
        return paths.ROOT
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / TOUR).exists()), here / "dmas-course")


def copy_course(target: Path) -> int:
    """Copy the notebooks, contracts, data and glossary that `target` lacks. Gives how many files that was."""
    copied = 0
    files = [file for source in (paths.NOTEBOOKS, paths.CONTRACTS, paths.DATA) for file in source.rglob("*")]
    for file in (*files, paths.ROOT / "docs" / "glossary.md"):
        relative = file.relative_to(paths.ROOT)
        litter = any(part.startswith(".") or part in ("__pycache__", "node_modules") for part in relative.parts)
        if file.is_file() and not litter and not (target / relative).exists():
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / relative)
            copied += 1
    return copied
