"""`dmas lab` on loopback, open in Chromium."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress

import psutil

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
CHROMIUM_FLAGS += ["--disable-background-networking", "--disable-component-update"]
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextmanager
def server(root):
    home = root / ".jupyter"
    for name, values in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = {"JUPYTERLAB_SETTINGS_DIR": "settings", "JUPYTERLAB_WORKSPACES_DIR": "workspaces"}
    folders |= {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "JUPYTER_RUNTIME_DIR": "runtime"}
    env = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    command = [sys.executable, "-m", "dmas", "lab", str(root), "--no-browser", "--ip=127.0.0.1", "--port=0"]
    command += ["--LabApp.extension_manager=readonly"]
    with (home / "lab.log").open("w") as log:
        token = {"JUPYTER_TOKEN": secrets.token_hex()}
        process = subprocess.Popen(command, cwd=root, env=env | token, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.terminate()  # it shuts its kernels down
        process.wait(60)


def address_of(process, home):
    """What the server says of itself, once it serves.

    Jupyter listens on its port for a moment to try it, then writes this file, and only then listens for good.
    """
    while process.poll() is None:
        with suppress(OSError, ValueError, psutil.Error):
            for each in (psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)):
                if (file := home / "runtime" / f"jpserver-{each.pid}.json").exists():
                    found = json.loads(file.read_text())
                    if any(c.status == "LISTEN" and c.laddr.port == found["port"] for c in each.net_connections()):
                        return found
        time.sleep(0.1)
    raise AssertionError((home / "lab.log").read_text(encoding="utf-8"))


@asynccontextmanager
async def open_notebook(path, root, height=1000):
    """Gives the page, 1280 pixels wide, once the kernel is ready. `path` is in `root`, which gets the course."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=60_000)
    with server(root) as process:
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
            page = await browser.new_page(viewport={"width": 1280, "height": height})
            page.set_default_timeout(120_000)
            found = await asyncio.to_thread(address_of, process, root / ".jupyter")
            await page.goto(f"{found['url']}lab/tree/{path.relative_to(root).as_posix()}?token={found['token']}")
            await kernel_ready(page)
            yield page
            await browser.close()


async def kernel_ready(page):
    session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
    await page.wait_for_function(f"{session}?.kernel?.status === 'idle'")


async def save_and_reload(page):
    await page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    await page.reload()
    await kernel_ready(page)


async def restart_kernel(page):
    await page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    await kernel_ready(page)


async def command(page, name, **arguments):
    await page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)", [name, arguments])


async def run_cell(page, index):
    await page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
    await command(page, "notebook:run-cell")
