"""The registry browser: search, inspect, register and revoke."""

from functools import partial

import ipywidgets as ui

from dmas.discovery.bm25 import folded
from dmas.protocol.capability import Profile
from dmas.protocol.errors import InputError
from dmas.protocol.plural import count
from dmas.views import accounts
from dmas.views.displays import profile_card
from dmas.views.drawing.listings import document
from dmas.views.drawing.markup import card, muted, paragraph
from dmas.views.drawing.palette import CHAIN
from dmas.views.drawing.picture import Picture
from dmas.views.drawing.tables import Table
from dmas.views.drawing.wording import clipped, printable, wei_in
from dmas.views.widgets.frame import button, field, offer, row
from dmas.views.widgets.panel import WorldPanel
from dmas.world import World

MAX_LISTED = 500
_PICTURED = 10
_SEPARATORS = str.maketrans(dict.fromkeys("'\"`‘’“”,;().", " "))  # a DID may be pasted in quotes, or cut short by dots


async def registry(world: World) -> "Browser":
    """A widget over everyone in the registry. An agent registered from its form gives one fixed answer."""
    await world.chain.watcher.sync()
    return Browser(world)


class Browser(WorldPanel):
    """Made by `registry`."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._listed_for: str | None = None  # the search for which the choice in the list was made
        self.search = ui.Text(placeholder="a name, a word or a DID")
        self.found, self.tally = ui.Select(rows=12, layout={"width": "auto"}), ui.HTML()
        self.details = ui.HTML(layout={"flex": "5 1 340px", "height": "330px", "overflow": "auto"})
        self.name, self.description, self.answer, self.fee = ui.Text(), ui.Text(), ui.Text(), ui.Text(placeholder="0")
        self.register, self.revoke = button("Register", "plus", primary=True), button("Revoke", "ban")
        left = ui.VBox([row(field("Search", self.search)), self.found, self.tally, self.revoke])
        left.layout.flex, left.layout.min_width = "2 1 220px", "0"
        form = field("Name", self.name), field("Description", self.description, 2), field("Answer", self.answer, 2)
        self.show(
            row(left, self.details, align="flex-start"),
            self.notices,
            ui.HTML("<b>Register a seller</b>"),
            row(*form, field("Fee, gwei", self.fee), self.register),
        )
        self.on(self.register, self._register)
        self.on(self.revoke, partial(self.ask_to_revoke, self.found))
        self.watch(self.search, self.found)
        self.follow()

    @property
    def picture(self) -> Picture:
        matches = search(self.world.contracts.directory.everyone(), self.search.value)
        title = f"The registry browser: {min(_PICTURED, len(matches))} of {count(len(matches), 'agent')}"
        return Table(accounts.agents(matches[:_PICTURED]).rows, title).picture

    def draw(self) -> None:
        everyone = self.world.contracts.directory.everyone()
        matches = search(everyone, self.search.value)
        listed = {profile.did: profile for profile in matches[:MAX_LISTED]}
        offer(self.found, [(f"{clipped(printable(p.name), 40)} · {accounts.role(p)}", p.did) for p in listed.values()])
        if self.search.value != self._listed_for:
            self.found.value, self._listed_for = next(iter(listed), None), self.search.value
        more = f", the first {MAX_LISTED} listed" if len(matches) > MAX_LISTED else ""
        self.tally.value = muted(f"{len(matches):,} of {count(len(everyone), 'agent')}{more}")
        profile = listed.get(self.found.value)
        parts = [profile_card(profile), paragraph(profile.did), document(profile).markup] if profile else []
        self.details.value = "".join(parts) or muted("No agent matches.")
        self.revoke.disabled = profile is None or profile.revoked
        self.notice.value = self.said

    async def _register(self) -> None:
        name, answer, fee = self.name.value.strip(), self.answer.value, wei_in(self.fee.value, "the fee") or 0
        if not (name and answer):
            raise InputError("a new seller needs a name and an answer")
        if any(agent.name == name and not agent.profile.revoked for agent in self.world.agents):
            raise InputError(f"this notebook already has an agent named {name!r}")
        await self.world.add_service(name, lambda request: answer, description=self.description.value, fee=fee)
        self.said, self.search.value, self._listed_for = card(CHAIN, f"Registered {name}"), name, None


def search(profiles: list[Profile], typed: str) -> list[Profile]:
    """The agents that have all the typed words, those of that name first. A word may be part of a DID or address."""
    terms = folded(typed).translate(_SEPARATORS).split()
    by_did = any(term.startswith(("did:", "0x")) for term in terms)

    def text_of(profile: Profile) -> str:
        words = [profile.name, accounts.role(profile), profile.capability.description, *profile.capability.examples]
        return folded(" ".join([*words, f"{profile.did} {profile.capability.type}" * by_did]))

    def rank(profile: Profile) -> tuple[bool, bool, bool]:
        name = folded(profile.name)
        return name.split() != terms, not all(term in name for term in terms), profile.revoked

    return sorted((profile for profile in profiles if all(term in text_of(profile) for term in terms)), key=rank)
