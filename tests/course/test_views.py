import io
import subprocess
import sys
from contextlib import closing
from html.parser import HTMLParser
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pandas
import pytest
from PIL import Image

import dmas
from dmas import views
from dmas.protocol.events import Party, Referred, SearchStarted, Visited
from dmas.testing import cheats
from dmas.views.diagrams import graph, layout
from dmas.views.diagrams.knowledge import facts
from dmas.views.diagrams.progress import FIRST, Progress
from dmas.views.displays import html_of
from dmas.views.drawing.picture import text_width
from tests.course.worlds import BREADTH_FIRST, DEPTH_FIRST, HOSTILE, IMAGE, MATH, add_hostile

FEE = "0.000001 gwei"  # the 1,000 wei of `shout`


def texts(picture):
    return [element.text for element in ElementTree.fromstring(picture.svg).iterfind(".//{*}text") if element.text]


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.runs = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.runs.append(data)


async def test_hostile_names_are_text_in_every_view(world):
    router, seller = await add_hostile(world)
    buyer = await world.add_proxy(MATH)
    found, purchase = await buyer.discover(IMAGE, start=[router]), await buyer.prepare(seller, IMAGE)
    tables = [views.blocks(found), views.exchanges(found), views.agents([router, seller])]
    tables += [await views.balances(router, seller), views.compare(dict.fromkeys(HOSTILE, found))]
    tables += [views.table([{IMAGE: MATH}], title=IMAGE)]
    objects = [world, router, seller.profile, seller.capability, found, found.answers[0], found.exchanges[0]]
    for markup in [*map(html_of, objects), *(t._repr_html_() for t in tables), views.document(seller.profile).markup]:
        page = Page(markup)
        assert "img" not in page.tags
        assert all(name in "".join(page.runs) for name in HOSTILE)
        assert all(run.count("$") <= 1 for run in page.runs), "MathJax would find a pair"

    pictures = [views.sequence(found), views.timeline(found), views.delegation(found), views.network(world)]
    for picture in [*pictures, views.knowledge(purchase, seller), *(table.picture for table in tables)]:
        assert all(name in " ".join(texts(picture)) for name in HOSTILE), picture


async def test_control_characters_and_long_names_break_no_picture(world, alice):
    odd = await world.add_service("\x00\x1b[2J\u202e" + "W" * 190, lambda request: "\x0b" + "語" * 50_000)
    reply = await alice.ask(odd, "hi")
    for picture in (views.sequence(reply), views.timeline(reply), views.network(world)):
        assert picture.width <= 840
        assert not set("".join(texts(picture))) & set("\x00\x1b\x0b\u202e")
    assert "\x1b" not in repr(views.blocks(reply))
    assert len(html_of(reply)) < 6_000


async def test_a_referral_shows_names(alice, hotels):
    shown = "".join(Page(html_of(await alice.ask(hotels[0], "a bed"))).runs)
    assert "far, hostel" in shown
    assert "0x" not in shown
    assert html_of(dmas.Answer("made by hand")) is None


@pytest.mark.parametrize(("strategy", "order"), [(dmas.dfs, DEPTH_FIRST), (dmas.bfs, BREADTH_FIRST)])
async def test_the_graph_numbers_the_visits_and_knows_who_is_next(alice, hotels, strategy, order):
    found = await alice.discover("a bed", start=hotels, strategy=strategy)
    drawn = texts(views.delegation(found))
    assert [drawn[drawn.index(str(number)) + 1] for number in range(1, 8)] == order
    assert drawn[drawn.index("↺") + 1] == "top"
    for at, event in enumerate(found.events):
        if isinstance(event, Visited):
            assert Progress.of(found.events[:at], strategy is dmas.dfs).waiting[0][1] == event.agent.did


async def test_no_label_overlaps_among_32_agents(world):
    await dmas.add_agents(world)
    placed = layout.lay_out([], graph.services_of(world))
    assert (len(placed.nodes), placed.hidden) == (32, 0)
    assert all(node.label == world[node.did].name and text_width(node.label) < node.width for node in placed.nodes)
    for a, b in combinations(placed.nodes, 2):
        assert abs(a.y - b.y) >= layout.NODE_HEIGHT or a.x + a.width <= b.x or b.x + b.width <= a.x


async def test_a_large_world_shows_only_what_the_search_touched(world, alice, hotels, monkeypatch):
    found = await alice.discover("a bed", start=hotels, stop=dmas.after(exchanges=1))
    assert "inn" in texts(views.delegation(found, world))
    monkeypatch.setattr(layout, "WHOLE_WORLD", 5)
    drawn = texts(views.delegation(found, world))
    assert {"top", "far", "hostel", "4 agents not drawn"} <= set(drawn)
    assert "inn" not in drawn
    assert {"top", "inn"} <= set(texts(views.network(world))), "with no search, a part is better than nothing"


def test_a_crowded_graph_draws_an_agent_where_it_was_reached():
    root, near, far, shared, *crowd = (Party(f"did:{n}", f"agent {n}") for n in range(60))
    common = {"time": 0, "actor": root}
    heard = [SearchStarted(strategy="dfs", candidates=(root, shared, *crowd), **common)]
    for depth, (referrer, agent) in enumerate(pairwise([None, root, near, far, shared])):
        heard.append(Visited(agent=agent, depth=depth, referrer=referrer, **common))
    nodes = layout.lay_out([Progress.of(heard)]).nodes
    assert [node.edge for node in nodes] == list(pairwise([FIRST, root.did, near.did, far.did, shared.did]))


def test_a_huge_referral_is_cut_down_to_those_that_were_asked():
    root, *many = [Party(f"did:{number}", f"agent {number}") for number in range(1_001)]
    common = {"time": 0, "actor": root}
    events = [SearchStarted(**common, strategy="dfs", candidates=(root,))]
    events += [Visited(**common, agent=root, depth=0, referrer=None)]
    events += [Referred(**common, agent=root, candidates=tuple(many))]
    events += [Visited(**common, agent=many[-1], depth=1, referrer=root)]
    assert {"agent 0", "agent 1000", "999 agents not drawn"} <= set(texts(views.delegation(events)))


@pytest.mark.parametrize(("settlement", "on_chain"), [("paper", 3), ("escrow", 3), ("channel", 0)])
async def test_the_sequence_has_seven_steps_and_the_real_blocks(world, shout, settlement, on_chain):
    reply = await (await world.add_proxy("bob", settlement=settlement)).ask(shout, "hello")
    drawn = texts(views.sequence(reply))
    assert [text for text in drawn if text in dmas.events.STEPS.values()] == list(dmas.events.STEPS.values())
    blocks = [int(text.split()[-1]) for text in drawn if "block " in text]
    assert blocks == [row["block"] for row in views.blocks(reply).rows]
    assert len(blocks) == on_chain


@pytest.mark.parametrize("settlement", ["paper", "channel"])
async def test_the_sequence_shows_how_the_envelope_came(world, shout, settlement):
    bob = await world.add_proxy("bob", settlement=settlement)
    for size, enclosed in [(5, True), (20_000, False)]:
        drawn = " ".join(texts(views.sequence(await bob.ask(shout, "a" * size))))
        assert ("notice with the envelope" in drawn, "envelope request" in drawn) == (enclosed, not enclosed)
        assert ("signs a voucher" in drawn) == (settlement == "channel")


async def test_the_sequence_shows_a_wait_for_room(alice, shout):
    alice.limits, shout.limits = dmas.Limits(response_timeout=0.5), dmas.Limits(unpaid_per_proxy=1)
    await dmas.testing.cheats.walk_away(alice, shout)
    with pytest.raises(dmas.errors.Busy) as caught:
        await alice.ask(shout, "hello")
    assert "waits for room: the seller is busy" in texts(views.sequence(caught.value))


async def test_a_key_request_before_paying_is_marked_and_the_steps_stay_in_order(alice, shout):
    purchase = await alice.prepare(shout, "hello")
    await purchase.commit_request()
    notice = await shout.commit_response(await shout.check_request(purchase.seal_request()))
    for _ in range(2):
        await purchase.check_response(notice)
        purchase.key_request()
    await purchase.fulfil()
    drawn = texts(views.sequence(purchase.decrypt(await shout.release_key(purchase.key_request()))))
    assert [text for text in drawn if text.isdigit()] == list("1234567")
    assert "✕ key request before paying · ×2" in drawn


async def test_a_search_is_shown_in_one_unit_with_its_real_exchanges_and_its_true_ending(alice, hotels):
    found = await alice.discover("a bed", start=hotels, budget=10**9)
    text = "".join(Page(html_of(found)).runs)
    assert f"4 exchanges · fees 1 gwei · with gas {views.money(found.cost)} · the budget ran out" in text
    assert " wei" not in text and "asks 1 gwei, and 0 gwei is left" in text
    assert views.compare({"poor": found}).rows[0]["exchanges"] == 4
    found = await alice.discover("a bed", start=hotels, stop=dmas.after(answers=1, exchanges=2))
    assert "τ held: after(exchanges=2)" in html_of(found)


async def test_a_channel_shows_its_vouchers_and_its_deposit(world, alice, shout):
    carol = await world.add_proxy("carol", settlement="channel")
    rows = views.vouchers(carol, [await carol.ask(shout, text) for text in ("one", "two")]).rows
    assert [(row["total"], row["fee"]) for row in rows] == [("0 gwei", FEE), (FEE, FEE)]
    [channel] = world.contracts.channel_states.live(carol.address)
    assert (await views.balances(carol)).rows[0]["locked"] == views.money(channel.deposit)
    with pytest.raises(dmas.errors.InputError, match="through a channel"):
        views.vouchers(alice, [await alice.ask(shout, "three")])


async def test_the_cost_of_a_run_is_what_left_the_buyers_wallet(world, alice, shout):
    purse = await world.add_proxy("purse")

    async def subcontract(request):
        return (await purse.ask(shout, request.text)).text

    middle, before = await world.add_service("middle", subcontract, fee=10**14), await alice.balance()
    found = await alice.discover("hello", start=[middle, shout])
    assert views.compare({"it": found}).rows[0]["cost"] == views.money(before - await alice.balance())


async def test_a_search_that_a_limit_ended_names_the_limit(world, alice, shout):
    world.contracts.directory.own.remove(shout.did)
    found = await alice.discover("hello", start=[shout], stranger_budget=1)
    assert "a limit ended it" in html_of(found) and "stranger_budget" in html_of(found)


async def test_a_challenged_fee_is_shown_as_held_with_its_bond_and_then_as_refunded(world):
    judy = await world.add_arbiter("judy", lambda question, answer: False)
    liar = await world.add_service("liar", lambda request: "5", fee=7 * 10**9, judge=judy)
    wendy = await world.add_proxy("wendy", settlement="warranty", judges=[judy], accept=lambda answer: False)
    solved = await wendy.solve("2 + 2", start=[liar])

    def pictures():
        drawn = [" ".join(texts(views.sequence(run))) for run in (solved, solved.exchanges[0], world)]
        return [*drawn, repr(views.exchanges(solved)), html_of(solved.exchanges[0])]

    for shown in pictures():
        assert "7 gwei and a bond of 500,000 gwei, held until the challenge ends" in shown
    await world.chain.skip(world.contracts.escrow_window + 1)
    await world.settle()
    assert all("7 gwei, refunded" in shown and "Unless" not in shown for shown in pictures())


async def test_a_key_that_came_late_changes_what_is_shown(world):
    sly = await world.add_service("sly", lambda request: "hi", fee=7 * 10**9, settlements=cheats.COLLECT_SILENTLY)
    bob = await world.add_proxy("bob", settlement="escrow", limits=dmas.Limits(patience=0.05))
    found = await bob.discover("hello", start=[sly])
    assert views.compare({"it": found}).rows[0]["fees"] == "0 gwei"
    await world.settle()
    assert views.compare({"it": found}).rows[0]["fees"] == views.exchanges(found).rows[0]["fee"] == "7 gwei"
    assert "came late" in views.sequence(found).svg


async def test_a_failed_exchange_is_drawn_from_its_error(alice, shout):
    shout.online = False
    with pytest.raises(dmas.DmasError) as caught:
        await alice.ask(shout, "hello")
    drawn = texts(views.sequence(caught.value))
    assert "✕ failed" in drawn
    assert "check the request" not in drawn


def test_the_timeline_counts_the_proxy_agents_waits_once():
    alice, shout = Party("did:a", "alice"), Party("did:s", "shout")
    events = [dmas.events.ExchangeStarted(time=10, actor=alice, exchange="x", service=shout, settlement="paper")]
    events += [dmas.events.Waited(time=13, started=10, actor=actor, exchange="x") for actor in (alice, shout)]
    events += [dmas.events.StepDone(time=14, actor=alice, exchange="x", number=7)]
    assert {"4.00 s", "75% on-chain"} <= set(texts(views.timeline(events)))


@pytest.mark.parametrize("settlement", ["paper", "escrow", "channel"])
async def test_who_knows_what_after_each_step(world, shout, settlement):
    walk = (await views.stepper(world, shout, "hello", settlement=settlement)).walk
    learned = {}
    for step in range(8):
        for party, held in facts(walk.purchase, shout).items():
            learned = {(party, fact.reveals): step for fact in held if fact.reveals} | learned
        if step < 7:
            await walk.advance()
    assert learned == {
        ("buyer", "question"): 0,
        ("seller", "question"): 3,
        ("seller", "answer"): 4,
        ("seller", "key"): 4,
        ("buyer", "answer"): 7,
        ("buyer", "key"): 7,
    }
    record, svg = walk.purchase.record, views.knowledge(walk.purchase, shout).svg
    assert "HELLO" in svg
    assert record.secret.hex()[:6] not in svg
    assert record.salt.hex()[:6] not in svg


async def test_tables_agree_with_the_exchange_and_everything_exports(alice, shout, tmp_path):
    reply = await alice.ask(shout, "hello")
    assert views.gas(reply).rows[-1]["gas"] == reply.exchange.gas
    assert [row["hash"] for row in views.blocks(reply).rows] == reply.exchange.transactions
    assert (await views.balances(shout)).rows[0]["can withdraw"] == FEE
    assert views.compare({"twice": [reply, await alice.ask(shout, "again")]}).rows[0]["fees"] == "0.000002 gwei"
    for view in (views.sequence(reply), views.gas(reply)):
        view.save(tmp_path / "view.svg")
        view.save(tmp_path / "view.png")
        width = int(ElementTree.parse(tmp_path / "view.svg").getroot().get("width"))
        image = Image.open(io.BytesIO((tmp_path / "view.png").read_bytes()))
        assert image.width == 2 * width
        assert image.convert("L").getextrema()[0] < 60, "it has ink on it"
        for bad in ("view.gif", "missing/view.svg"):
            with pytest.raises(dmas.errors.InputError):
                view.save(tmp_path / bad)


def test_a_table_takes_dicts_a_dict_or_a_frame_and_says_what_it_leaves_out():
    rows = [{"name": "a", "gas": 21_000}]
    assert views.table(pandas.DataFrame(rows).set_index("name")).rows == views.table(iter(rows)).rows == rows
    assert "21,000" in repr(views.table(rows[0]))
    assert "and 800 more rows" in views.table(rows * 1_000).markup
    assert "nothing to show" in texts(views.table([]).picture)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: views.table([1, 2]),
        lambda: views.sequence("hello"),
        lambda: views.sequence([]),
        lambda: views.timeline({}),
        lambda: views.delegation({}),
        lambda: views.gas(dmas.Answer("made by hand")),
        lambda: views.source("Missing.sol"),
        lambda: views.source("Payment.sol", "missing"),
        lambda: views.source(3),
        lambda: views.exchanges("hello"),
    ],
)
def test_misuse_is_named(misuse):
    with pytest.raises(dmas.errors.InputError):
        misuse()


def test_a_missing_await_is_named(alice, shout):
    with closing(alice.ask(shout, "hello")) as unawaited, pytest.raises(dmas.errors.InputError, match="`await`"):
        views.sequence(unawaited)


async def test_the_wrong_kind_of_argument_is_named(world, alice, shout):
    with pytest.raises(dmas.errors.InputError, match=r"a purchase .* not Answer"):
        views.knowledge(await alice.ask(shout, "hello"), shout)
    misuses = {
        "agents, not World": views.balances(world),
        "a buyer, not ServiceAgent": views.explorer(world, shout, "hello"),
        "a seller, not ProxyAgent": views.stepper(world, alice, "hello"),
    }
    for message, misuse in misuses.items():
        with pytest.raises(dmas.errors.InputError, match=message):
            await misuse


@pytest.mark.full
def test_an_expected_error_ends_a_cell_without_frames_and_any_other_keeps_them():
    cells = ["import dmas.views", "dmas.views.table([1])", "%tb", "dmas.views.money('x')"]
    cells += ["def mine():\n    dmas.views.table([2])\nmine()"]
    code = f"""from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in {cells}:
    print("=== succeeded:", shell.run_cell(cell).success)"""
    _, brief, recalled, other, own, _ = subprocess.check_output([sys.executable, "-c", code], text=True).split("===")
    assert "a table's row is a dict" in brief and "tables.py" not in brief
    assert recalled.startswith(" succeeded: False") and "tables.py" in recalled
    assert "amounts.py" in other
    assert "in mine, line 2: dmas.views.table([2])" in own


def test_refused_wants_the_error_that_it_was_told_of(capsys):
    with views.refused():
        raise dmas.errors.Tampered("a flipped byte")
    assert "Tampered: a flipped byte" in capsys.readouterr().out
    with pytest.raises(AssertionError), views.refused():
        pass
    with pytest.raises(dmas.errors.Expired), views.refused(dmas.errors.Tampered):
        raise dmas.errors.Expired("another error")


@pytest.mark.parametrize(
    ("wei", "shown"), [(0, "0 gwei"), (10**19, "10,000,000,000 gwei"), (-5 * 10**9 - 1, "-5.000000001 gwei")]
)
def test_money(wei, shown):
    assert views.money(wei) == shown


@pytest.mark.full
def test_importing_the_views_loads_no_widgets_or_plots():
    code = "import sys, dmas.views; sys.exit(bool({'ipywidgets', 'matplotlib', 'seaborn'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
