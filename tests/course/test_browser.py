"""Drives the three widgets as a student would. The tests are long, because JupyterLab is slow to start.

Screenshots stay in each test's folder.
"""

import json
import random
import re
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pytest

from dmas import paths
from dmas.experiments import Results
from tests.course.lab import command, open_notebook, restart_kernel, run_cell, save_and_reload
from tests.course.worlds import HOSTILE, IMAGE, MATH

playwright = pytest.importorskip("playwright.async_api")
expect = playwright.expect
pytestmark = [pytest.mark.full, pytest.mark.needs("chromium"), pytest.mark.timeout(600)]

CELLS = [
    f"""import dmas, runpy
from dmas import views
worlds = runpy.run_path({str(Path(__file__).with_name("worlds.py"))!r})
world = await dmas.World.create()
alice, start = await world.add_proxy("alice"), await worlds["add_hotels"](world)
bob = await world.add_proxy("bob")
router, seller = await worlds["add_hostile"](world)""",
    'await views.explorer(world, alice, "a bed", start=[*start, router], pause=0)',
    'await views.stepper(world, seller, "hello")',
    "await views.registry(world)",
    """found = await alice.discover("hi", start=[router])
display(world, router, seller, found, found.answers[0], found.exchanges[0], views.blocks(found))""",
    'await views.explorer(world, bob, "a bed", start=start, pause=0, strategies={"stuck": worlds["stuck"]})',
    '"the kernel " + "is free"',
]

PAPER = {"Light": "rgb(255, 255, 255)", "Dark": "rgb(22, 24, 28)"}
SMALLEST_TEXT = """widget => Math.min(99, ...[...widget.querySelectorAll("svg text")].map(
    text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


def written(folder, cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)
    nbformat.write(notebook, folder / "widgets.ipynb")
    return folder / "widgets.ipynb"


async def test_the_widgets_in_jupyterlab(tmp_path):
    async with open_notebook(written(tmp_path, CELLS), tmp_path, height=1500) as page:
        alerts = []
        page.on("dialog", lambda dialog: alerts.append(dialog.message) or dialog.dismiss())
        for index in range(6):
            await run_cell(page, index)
        outputs = page.locator(".jp-Cell-outputArea")

        await explore(outputs.nth(1))
        await stop_in_mid_run(page, outputs.nth(5), outputs.nth(6))
        await step_through(outputs.nth(2))
        await browse(outputs.nth(3))
        await rerun_while_paused(page, outputs.nth(1))

        for index in (1, 2, 3, 4):
            for name in HOSTILE:
                await expect(outputs.nth(index)).to_contain_text(name)
        assert alerts == []
        await expect(outputs.locator("img[src='x'], mjx-container")).to_have_count(0)
        await expect(outputs.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)

        widgets = {"explorer": outputs.nth(1), "stepper": outputs.nth(2), "registry": outputs.nth(3)}
        await fit_each_window_and_theme(page, widgets, tmp_path)
        await outlive_the_page_and_the_kernel(page, widgets, tmp_path)


def button(widget, label):
    return widget.locator("button", has_text=label)


async def explore(widget):
    deep, wide = widget.locator(".dmas-lane").nth(0), widget.locator(".dmas-lane").nth(1)
    await expect(deep).to_contain_text("5 answers · 9 exchanges")

    await button(widget, "Step").click()
    await expect(deep).to_contain_text(f"Stack, top first: far hostel {MATH}")
    await expect(wide).to_contain_text(f"Queue, front first: {MATH} far hostel")
    await expect(widget.locator(".widget-readout")).to_have_text("1")
    await button(widget, "Stop").click()
    await expect(deep).to_contain_text("Ended: it was stopped")
    await expect(deep).to_contain_text("0 answers · 1 exchange ")

    await widget.locator(".dmas-agent select").select_option(label="near")
    await button(widget, "Switch off").click()
    await expect(button(widget, "Switch on")).to_be_visible()
    await widget.locator(".dmas-agent select").select_option(label="hostel")
    await expect(button(widget, "Switch off")).to_be_visible()
    await button(widget, "Revoke").dblclick()
    await button(widget, "Yes").click()
    await expect(button(widget, "Revoke")).to_be_disabled()
    await button(widget, "Run").dblclick()
    await expect(deep).to_contain_text("Ended: nobody was left to ask")
    await expect(deep).to_contain_text("2 answers · 6 exchanges")
    await expect(deep).to_contain_text("it is offline")

    await expect(button(widget, "Stop")).to_be_disabled()
    await expect(widget.locator(".widget-readout")).to_have_text("6")
    await widget.locator(".noUi-handle").press("Home")
    await expect(deep).to_contain_text("0 answers · 0 exchanges")

    await button(widget, "Run").click()
    await expect(deep).to_contain_text(re.compile("6 exchanges.*Ended"))

    limit = widget.locator(".dmas-τ-answers select")
    for label in ("2", "no limit"):
        await limit.select_option(label=label)
        await expect(widget).to_contain_text("other inputs" if label == "2" else "Ended")
    await expect(widget).not_to_contain_text("other inputs")
    await expect(limit).to_have_value("no limit")
    for control in (limit, button(widget, "Run"), widget.locator(".dmas-budget-gwei input")):
        await control.focus()
        await widget.page.keyboard.type("bb")  # JupyterLab's key for a new cell
    await expect(widget.page.locator(".jp-Cell")).to_have_count(len(CELLS))
    await widget.page.keyboard.press("Enter")
    await expect(widget).to_contain_text("the budget is a number of gwei")


async def stop_in_mid_run(page, widget, other_output):
    lane = widget.locator(".dmas-lane").first
    await lane.locator("select").select_option(label="stuck")
    await button(widget, "Run").click()
    await expect(lane).to_contain_text("0 answers · 1 exchange ")
    await run_cell(page, 6)
    await expect(other_output).to_contain_text("the kernel is free")
    await expect(lane).to_contain_text("Under way")
    await button(widget, "Stop").click()
    await expect(lane).to_contain_text("Ended: it was stopped")


async def step_through(widget):
    await widget.locator(".dmas-settlement select").select_option(label="escrow")
    await expect(widget).to_contain_text("escrow settlement")
    for step in range(1, 8):
        await expect(widget).to_contain_text(f"Next: step {step},")
        if step == 5:
            await button(widget, "Tamper").click()
            await expect(widget).to_contain_text("tampered with")
            await button(widget, "Next").click()
            await expect(widget).to_contain_text(re.compile("Caught.*ConditionUnmet"))
        await button(widget, "Next").click()
    await expect(button(widget, "Next")).to_be_disabled()
    await expect(widget).to_contain_text(f"{IMAGE} {MATH}")


async def browse(widget):
    await widget.locator(".dmas-search input").fill("tent")
    await expect(widget.locator("option")).to_have_count(1)
    await expect(widget).to_contain_text("keyAgreement")

    await widget.locator(".dmas-name input").fill(f"{MATH} {IMAGE}")
    await widget.locator(".dmas-name input").press("Enter")  # it registers nobody
    await widget.locator(".dmas-answer input").fill("hoot")
    await widget.locator(".dmas-fee-gwei input").fill("7")
    await button(widget, "Register").dblclick()
    await expect(widget).to_contain_text("seller · fee 7 gwei")
    await expect(widget).to_contain_text(re.compile("did:ethr:0x[0-9a-f]+:0x[0-9a-fA-F]{40}"))
    await expect(widget).not_to_contain_text("Error")
    await button(widget, "Revoke").dblclick()
    await button(widget, "Yes").click()
    await expect(widget).to_contain_text(f"Revoked {MATH} {IMAGE}")
    await expect(widget).to_contain_text('"deactivated": true')
    await expect(widget.locator("option", has_text=re.compile(r"^\$x\$\s<img"))).to_have_count(1)


async def rerun_while_paused(page, widget):
    await widget.locator(".dmas-budget-gwei input").fill("")
    await button(widget, "Step").click()
    await expect(widget).to_contain_text("Paused")
    await run_cell(page, 1)
    await expect(widget.locator(".dmas")).to_have_count(1)
    await expect(widget.locator(".dmas-lane").first).to_contain_text("2 answers · 6 exchanges")


async def fit_each_window_and_theme(page, widgets, folder):
    for theme, paper in PAPER.items():
        await command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        await expect(widgets["explorer"].locator("svg > rect").first).to_have_css("fill", paper)
        for width in (1400, 900):
            await page.set_viewport_size({"width": width, "height": 1500})
            for name, output in widgets.items():
                await output.screenshot(path=folder / f"{name}-{theme}-{width}.png")
                controls = output.locator(".dmas")
                assert await controls.evaluate("box => box.scrollWidth <= box.clientWidth"), (name, width)
                assert await controls.evaluate(SMALLEST_TEXT) >= 8.5, (name, width)


async def outlive_the_page_and_the_kernel(page, widgets, folder):
    explorer, stepper, registry = widgets.values()
    await registry.locator(".dmas-search input").fill("hostel")
    await expect(registry.locator("img")).to_have_attribute("src", re.compile("1%20of%201%20agent"))
    await save_and_reload(page)
    await button(explorer, "Step").click()
    await expect(explorer).to_contain_text("Paused")
    await button(stepper, "Restart").click()
    await expect(stepper).to_contain_text("Next: step 1,")
    await registry.locator(".dmas-search input").fill("nobody")
    await expect(registry).to_contain_text("No agent matches")
    await expect(registry.locator("img")).to_have_attribute("src", re.compile("0%20of%200%20agents"))
    for output in widgets.values():
        await expect(output.locator("img")).to_be_hidden()

    for leave in (restart_kernel, save_and_reload):
        await leave(page)
        for name, output in widgets.items():
            await expect(output.locator("img")).to_be_visible()
            await expect(output.locator(".dmas")).to_be_hidden()
            await output.screenshot(path=folder / f"{name}-after-{leave.__name__}.png")
        picture = unquote(await stepper.locator("img").get_attribute("src"))
        assert "A secret salt" in picture and "The fee was paid" not in picture, "it is from before Restart"
    for output in widgets.values():
        await expect(output.get_by_text("model not found")).to_be_attached()
        await expect(output.get_by_text("model not found")).to_be_hidden()

    for index in range(3):
        await run_cell(page, index)
    await button(stepper, "Next").click()
    await expect(stepper).to_contain_text("Next: step 2,")


BETWEEN = {
    "start": CELLS[0] + "\nimport asyncio, json\nown = [world[name] for name in ('inn', 'flat')]",
    "explorer": """mine = {"chatty": worlds["chatty"], "stuck": worlds["stuck"]}
earlier = globals().get("explorer")
explorer = await views.explorer(world, alice, "a", start=own, strategies=mine, pause=0)
explorer.agent.value = own[1].did
explorer""",
    "stepper": """oracle = await world.add_service("oracle", lambda request: "yes", fee=7 * 10**9)
(stepper := await views.stepper(world, oracle, "hello", settlement="escrow"))""",
    "cheats": """from dmas.testing import cheats
checker, price = await world.deploy("Factoring"), {"fee": 7 * 10**9}
liar = await world.add_service("liar", lambda r: "7 x 14", judge=checker, settlements=cheats.UNCHECKED, **price)
mallory = await world.add_service("mallory", lambda r: "hi", settlements=cheats.WITHHOLD_KEY, **price)
display(await views.stepper(world, liar, "Factor 91", settlement="warranty"))
await views.stepper(world, mallory, "hi")""",
    "skip": "await world.chain.skip(151)",
    "settle": "_ = await world.settle()",
    "switch": "own[1].online = not own[1].online",
    "reprice": "await own[0].update(fee=own[0].capability.fee + 10**9)",
    "truth": """await asyncio.sleep(0.5)  # for the last press to arrive
while stepper.busy or explorer.busy:
    await asyncio.sleep(0.05)
for agent in world:
    await agent.upkeep()
place, public = await worlds["on_chain"](stepper.walk.purchase)
sent = [e for e in explorer.lanes[0].events if isinstance(e, dmas.events.Transaction) and e.actor == alice.party]
fees, gas = sum(e.value for e in sent), sum(e.cost for e in sent)
bill = f"fees {views.money(fees)} · with gas {views.money(fees + gas)}"
unseen = bool(earlier) and any(lane.live for lane in earlier.lanes)
print(json.dumps({"place": place, "public": public, "bill": bill, "flat": own[1].online, "unseen": unseen}))""",
}
SECRET_IS_PUBLIC = "The secret s, which opens nothing"


async def test_the_widgets_agree_with_the_chain_whatever_is_pressed_and_run(tmp_path):
    """First the presses that once went wrong, and then presses at random."""
    async with open_notebook(written(tmp_path, BETWEEN.values()), tmp_path, height=1500) as page:
        outputs = {name: page.locator(".jp-Cell-outputArea").nth(at) for at, name in enumerate(BETWEEN)}
        explorer, stepper, chance = outputs["explorer"], outputs["stepper"], random.Random(1)
        menus = {
            "settlement": stepper.locator(".dmas-settlement select"),
            "strategy": explorer.locator(".dmas-lane select"),
        }

        async def do(action):
            if action in BETWEEN:
                await run_cell(page, list(BETWEEN).index(action))
            elif action in ("paper", "escrow", "channel"):
                await menus["settlement"].select_option(label=action)
            elif action in ("chatty", "stuck"):
                await menus["strategy"].first.select_option(label=action)
            else:
                await button(stepper if action in ("Next", "Tamper", "Restart") else explorer, action).click(force=True)

        async def check():
            await do("truth")
            truth = json.loads(await outputs["truth"].locator("pre").inner_text())
            await expect(stepper.locator(".dmas")).to_contain_text(
                re.compile(f"The fee: 7 gwei[^:]*({truth['place']})")
            )
            await expect(stepper.locator(".dmas").get_by_text(SECRET_IS_PUBLIC)).to_have_count(int(truth["public"]))
            if truth["public"] or truth["place"] != "oracle has it":
                await expect(stepper.locator(".dmas")).not_to_contain_text("The fee is lost")
            await expect(explorer.locator(".dmas-lane").first).to_contain_text(truth["bill"])
            await expect(button(explorer, "Switch")).to_contain_text("Switch off" if truth["flat"] else "Switch on")
            assert not truth["unseen"]

        async def play(*actions):
            for action in actions:
                await do(action)
                await check()

        for cell in ("start", "explorer", "stepper"):
            await do(cell)
        await play(*["Next"] * 5, "skip", "Tamper", "Next")
        await expect(stepper).to_contain_text("No gain")
        await stepper.screenshot(path=tmp_path / "stepper-after-a-claim.png")
        await play("reprice")
        await expect(explorer).to_contain_text("other inputs")
        await play("switch", "Switch on", "chatty", "Run")
        await expect(explorer).to_contain_text("my strategy is running")
        await explorer.screenshot(path=tmp_path / "explorer-with-a-print.png")
        for action in ("stuck", "Run"):
            await do(action)
        await expect(explorer).to_contain_text("Under way")
        await play("explorer", "channel", *["Next"] * 6)
        await expect(stepper).to_contain_text("The deposit: ")
        await play("Tamper", "Next", "settle")
        await expect(stepper).to_contain_text("✓ No harm")
        await do("cheats")
        await meet_two_cheats(*[outputs["cheats"].locator(".dmas").nth(at) for at in range(2)], tmp_path)

        weights = {"Next": 14, "Tamper": 4, "Restart": 1, "paper": 1, "escrow": 1, "channel": 1, "skip": 3, "settle": 2}
        weights |= {"Run": 1, "Step": 2, "Stop": 1, "Switch": 1, "switch": 1, "reprice": 1, "explorer": 1}
        await play(*chance.choices(list(weights), weights.values(), k=40))


async def meet_two_cheats(liar, mallory, folder):
    for widget, steps in ((liar, 9), (mallory, 6)):
        for step in range(1, steps + 1):
            await expect(widget).to_contain_text(f"Next: step {step},")
            await button(widget, "Next").click()
    await expect(liar).to_contain_text(re.compile("has it back.*✕ failed.*fee 7 gwei, refunded"))
    await expect(liar).not_to_contain_text("held until")
    await expect(mallory).to_contain_text("The fee is lost")
    await expect(mallory).to_contain_text(re.compile("buyer✓ question✕ answer✕ key.*seller✓ question✓ answer✓ key"))
    await liar.screenshot(path=folder / "stepper-after-a-refund.png")


async def test_a_partly_run_notebook_keeps_its_widget_and_its_picture_over_a_reload(tmp_path):
    path, cells = tmp_path / "notebooks" / "03_discovery.ipynb", cells_of("03_discovery.ipynb")
    last = next(at for at, cell in enumerate(cells) if "views.explorer" in cell.source)
    async with open_notebook(path, tmp_path, height=1400) as page:
        for at in range(last + 1):
            if cells[at].cell_type == "code":
                await run_cell(page, at)
        output = page.locator(".jp-Cell").nth(last)
        await expect(output.locator(".dmas")).to_contain_text("Ended")
        await output.locator(".noUi-handle").press("Home")
        for turn in range(1, 6):
            await output.locator(".noUi-handle").press("ArrowRight")
            await expect(output.locator(".dmas")).to_contain_text(f"Replay: {turn} of")
        await output.locator(".dmas").screenshot(path=tmp_path / "explorer.png")  # the manual's picture
        await save_and_reload(page)
        await output.locator(".dmas-lane select").first.select_option(label="cheapest first")
        await button(output, "Step").click()
        await expect(output.locator("img")).to_have_attribute("src", re.compile(r"1\.%20cheapest%20first"))
        await save_and_reload(page)
    assert "1. cheapest first" in nbformat.read(path, as_version=4).cells[last].outputs[-1].data["image/svg+xml"]


async def test_notebook_9s_sweep_runs_in_jupyterlabs_own_terminal(tmp_path):
    [line] = re.findall("`(dmas sweep [^`]+)`", "".join(cell.source for cell in cells_of("09_figures.ipynb")))
    async with open_notebook(tmp_path / "notebooks" / "09_figures.ipynb", tmp_path) as page:
        await command(page, "terminal:create-new", cwd="notebooks")
        await page.locator(".xterm").click()
        await page.keyboard.type(f"{line}; echo $? > status.new; mv status.new status\n")
        while not (status := tmp_path / "notebooks" / "status").exists():
            await page.wait_for_timeout(500)
    assert status.read_text().strip() == "0"
    assert len(Results.read(tmp_path / "notebooks" / "mine").runs)


def cells_of(name):
    return nbformat.read(paths.NOTEBOOKS / name, as_version=4).cells
