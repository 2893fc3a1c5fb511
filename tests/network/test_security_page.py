"""The threat model states what is so, its admissions included."""

import re
from dataclasses import asdict

import pytest

import dmas
from dmas import paths
from dmas.protocol.errors import Busy


def test_the_page_gives_every_default_limit():
    page = (paths.ROOT / "docs/security.md").read_text(encoding="utf-8")
    stated = {name: int(value.replace(",", "")) for name, value in re.findall(r"^\| `(\w+)` \| ([\d,]+) ", page, re.M)}
    assert stated == asdict(dmas.Limits())


async def test_many_dids_fill_the_total_cap_until_their_exchanges_expire(world):
    shout = await world.add_service("shout", lambda request: "HI", fee=1, limits=dmas.Limits(unpaid_total=2))
    before = await shout.balance()
    for _ in range(2):
        purchase = await (await world.add_proxy("sybil")).prepare(shout, "hi")
        await purchase.commit_request()
        await shout.receive("request", purchase.seal_request())
    assert await shout.balance() < before and await shout.owed() == 0

    alice = await world.add_proxy("alice", limits=dmas.Limits(response_timeout=1))
    with pytest.raises(Busy, match="in all"):
        await alice.ask(shout, "hi")
    await world.chain.skip(world.limits.lifetime)
    assert (await (await world.add_proxy("bob")).ask(shout, "hi")).text == "HI"


async def test_a_router_hides_an_agent_by_listing_it_unless_the_search_starts_there(world, shout, alice):
    assert (await alice.discover("shouts")).answers
    await world.add_service("censor", lambda request: dmas.Decline("no"), children=[shout])
    assert not (await alice.discover("shouts")).answers
    assert (await alice.discover("shouts", start=[shout])).answers
