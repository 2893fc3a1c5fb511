"""The market widget shows what `dmas.market` gives for its inputs, whatever was pressed before."""

import asyncio
import random
import re
from urllib.parse import unquote

import nbformat
import pytest

import dmas
from dmas import views
from tests.course.lab import command, open_notebook, restart_kernel, run_cell, save_and_reload
from tests.course.worlds import IMAGE, MATH, shown

TINY = {"buyers": 6, "topics": 2, "fakes": 4, "rounds": 6}


def broken(attacker):
    if attacker.round == 2:
        raise KeyError(IMAGE)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 6))])
async def test_random_presses(seed):
    chance = random.Random(seed)
    widget = await views.market(models={IMAGE: dmas.trust.Beta()}, attacks={"broken": broken}, **TINY)
    values = {menu: [o[1] if isinstance(o, tuple) else o for o in menu.options] for menu in widget.menus}
    values |= {widget.attack: ["whitewash", "slander", "exit", "broken"], widget.round: range(1, 7)}
    good = [menu.value for menu in widget.menus]
    for _ in range(10 if seed == 1 else 25):
        for control in chance.choices([*values, widget.attack, widget.round], k=chance.randint(1, 3)):
            control.value = chance.choice(values[control])
            await asyncio.sleep(0)  # so that the next press meets a run under way
        await widget.idle()

        failed = widget.attack.value == "broken"
        good = good if failed else [menu.value for menu in widget.menus]
        model, attack, friends, fee, market_seed = good
        assert ("KeyError" in widget.notice.value, "Running" in widget.notice.value) == (failed, False)
        assert "<img" not in widget.notice.value + widget.floor.value + widget.picture.svg
        assert shown(widget.floor).startswith(f"{model} against {attack}, round {widget.round.value} of 6")

        model = "beta" if model == IMAGE else model
        truth = await dmas.market(model, attack, market_seed, friends=friends, fee=fee, **TINY)
        so_far = truth.purchases[(truth.purchases["round"] < widget.round.value) & ~truth.purchases["fake"]]
        last = so_far[so_far["round"] == widget.round.value - 1]
        assert shown(widget.floor).count("✕") == (~last["good"]).sum()
        badges = re.findall(r'font-weight="bold">(\d+)<', widget.floor.value)
        assert sorted(map(int, badges)) == sorted(last["seller"].value_counts())
        assert f"Bad purchases: {(~so_far['good']).mean():.0%} so far" in shown(widget.course)
        figure = re.search(r"attacker's profit: (\S+) gwei", shown(widget.course))[1]
        wei = int(figure.replace(",", "")) * dmas.GWEI
        assert wei == pytest.approx(truth.rounds["profit"][: widget.round.value].sum(), rel=0.006)


async def test_a_large_market_says_what_is_not_drawn_and_bad_input_is_named():
    widget = await views.market("own", buyers=130, topics=9, fakes=0, rounds=1)
    assert "Not drawn: 10 buyers and 5 sellers" in shown(widget.floor)
    for options, cause in [({"model": "best"}, "personal"), ({"attacks": [broken]}, "dict"), ({"rounds": 0}, "rounds")]:
        with pytest.raises(dmas.errors.InputError, match=cause):
            await views.market(**options)


@pytest.mark.full
@pytest.mark.needs("chromium")
@pytest.mark.timeout(600)
async def test_in_jupyterlab(tmp_path):
    """Its screenshots stay in the test's folder."""
    from tests.course.test_browser import PAPER, SMALLEST_TEXT, expect

    cell = f"from dmas import views\nawait views.market(models={{{f'{IMAGE} {MATH}'!r}: 'beta'}})"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)], metadata=kernel), tmp_path / "a.ipynb"
    )
    async with open_notebook(tmp_path / "a.ipynb", tmp_path, height=1200) as page:
        await run_cell(page, 0)
        output = page.locator(".jp-Cell-outputArea").first
        controls = output.locator(".dmas")
        await output.locator(".dmas-model select").select_option(index=6)
        await output.locator(".dmas-attack select").select_option(label="whitewash")
        await expect(controls).to_contain_text(f"{IMAGE} {MATH} against whitewash, round 30 of 30")
        await expect(output.locator("img[src='x'], mjx-container")).to_have_count(0)
        await output.locator(".widget-play button").first.click()
        await expect(controls).to_contain_text(re.compile(r"round [2-9] of 30"))
        await output.locator(".widget-play button").nth(1).click()
        await expect(controls).to_contain_text("round 1 of 30")
        for number in range(2, 10):
            await output.locator(".noUi-handle").press("ArrowRight")
            await expect(controls).to_contain_text(f"round {number} of 30")

        for theme, paper in PAPER.items():
            await command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
            await expect(controls.locator("svg > rect").first).to_have_css("fill", paper)
            for width in (1400, 900):
                await page.set_viewport_size({"width": width, "height": 1200})
                await output.screenshot(path=tmp_path / f"market-{theme}-{width}.png")
                assert await controls.evaluate("box => box.scrollWidth <= box.clientWidth"), width
                assert await controls.evaluate(SMALLEST_TEXT) >= 8.5, width

        await output.locator(".dmas-model select").select_option(label="own")
        await expect(output.locator("img")).to_have_attribute("src", re.compile("own%20against"))
        await save_and_reload(page)
        await output.locator(".dmas-model select").select_option(label="beta")
        await expect(controls).to_contain_text("beta against whitewash")
        await expect(output.locator("img")).to_have_attribute("src", re.compile("beta%20against"))
        await expect(output.locator("img")).to_be_hidden()
        for leave in (restart_kernel, save_and_reload):
            await leave(page)
            await expect(output.locator("img")).to_be_visible()
            await expect(controls).to_be_hidden()
            assert "beta against whitewash, round 9" in unquote(await output.locator("img").get_attribute("src"))
        await output.screenshot(path=tmp_path / "market-reopened.png")
        await run_cell(page, 0)
        await expect(controls).to_contain_text("personal against praise")
