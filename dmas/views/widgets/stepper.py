"""The exchange stepper: the seven steps, who knows what after each, and a way to cheat at each."""

from dataclasses import replace
from itertools import count

import ipywidgets as ui

from dmas.agents.proxy import ProxyAgent
from dmas.agents.purchase import Purchase
from dmas.agents.service import ServiceAgent
from dmas.protocol.errors import InputError
from dmas.protocol.events import STEPS
from dmas.settlement import ON_CHAIN, settlement_named
from dmas.settlement.records import Stage
from dmas.views.diagrams.knowledge import deposited, fee_place, knowledge, published
from dmas.views.diagrams.sequence import sequence
from dmas.views.drawing.markup import card, paragraph
from dmas.views.drawing.palette import BAD, CHAIN, GOOD, NEUTRAL, PROXY, SERVICE
from dmas.views.drawing.picture import Picture
from dmas.views.drawing.wording import money, words
from dmas.views.runs import require
from dmas.views.widgets.frame import button, field, row
from dmas.views.widgets.panel import WorldPanel
from dmas.views.widgets.walk import CHALLENGE, SETTLE, TRICKS, Walk
from dmas.world import World

_BY_SERVICE = (3, 4, 6)
_STORY = {
    1: "The buyer commits to the payload's hash, so it can never deny having asked.",
    2: "It seals the payload to the seller's registered key, and sends it off the chain.",
    3: "The seller opens the payload, and checks that it is the one that was committed.",
    4: "It does the work, encrypts the answer, stores the envelope, and commits to its hash and a fee.",
    5: "The buyer fetches the envelope, checks it against the committed hash, and pays.",
    6: "The seller sees the payment on the chain, and seals the key to the buyer.",
    7: "The buyer opens the key, checks it, and decrypts the answer.",
    CHALLENGE: "A satisfied buyer would stop here. This one posts a bond, and the seller must convince the judge.",
    SETTLE: "If the answer was upheld, the seller takes the fee. If not, time skips ahead and the buyer is refunded.",
}
_WITH_A_LOCK = {
    4: "It does the work, encrypts the answer, and commits to its hash, a fee and the hash of a secret s.",
    5: "The buyer checks the envelope, and promises the fee from a contract, where only s unlocks it.",
    6: "The seller checks that promise, and hands over s.",
    7: "The buyer checks s, and decrypts. The seller claims the fee, by publishing s.",
}
_TITLES = STEPS | {CHALLENGE: "challenge the answer", SETTLE: "settle"}


async def stepper(world: World, service: ServiceAgent, text: str, *, settlement: str = "paper") -> "Stepper":
    """A widget that buys an answer from `service` one step at a time. It registers a buyer for each settlement used."""
    require(service, ServiceAgent, "a seller")
    offered = [name for name in service.capability.settlements if name in ON_CHAIN]
    if settlement not in offered:
        raise InputError(f"with this seller the stepper settles by {', '.join(offered)}, not by {settlement!r}")
    widget = Stepper(world, service, ui.Text(text), ui.Dropdown(options=offered, value=settlement))
    await widget.begin()
    widget.follow()
    return widget


class Stepper(WorldPanel):
    """Made by `stepper`."""

    walk: Walk

    def __init__(self, world: World, service: ServiceAgent, text: ui.Text, settlement: ui.Dropdown) -> None:
        super().__init__(world)
        self._service, self.text, self.settlement = service, text, settlement
        self._buyers: dict[str, ProxyAgent] = {}
        self.next, self.restart = button("Next", "step-forward", primary=True), button("Restart", "undo")
        self.tamper = ui.ToggleButton(description="Tamper", icon="bolt", layout={"width": "auto", "flex": "none"})
        self.story, self.money = ui.HTML(), ui.HTML()
        self.cards, self.diagram = (ui.HTML(layout={"flex": "1 1 440px"}) for _ in range(2))
        asking = field("Request", self.text, 3), field("Settlement", self.settlement)
        controls, pictures = row(*asking, self.next, self.tamper, self.restart), (self.cards, self.diagram)
        self.show(controls, self.story, self.notice, self.money, row(*pictures, align="flex-start"))
        self.on(self.next, self._next)
        self.on(self.text, self._next)
        self.on(self.restart, self.begin)
        self.on(self.settlement, self._follow_form)
        self.watch(self.tamper, self.text)

    @property
    def picture(self) -> Picture:
        return knowledge(self.walk.purchase, self._service)

    def watched(self) -> object:
        return self.walk.record.stage, self.walk.record.cost

    async def begin(self) -> None:
        """Start a new exchange with what the form holds."""
        text, settlement = self.text.value, self.settlement.value
        buyer = self._buyers[settlement] = self._buyers.get(settlement) or await self._new_buyer(settlement)
        buyer.forget()  # so that the payload holds the question alone
        purchase = await buyer.prepare(self._service, text)
        if hasattr(self, "walk"):
            await self.walk.leave()
        self.walk = Walk(buyer, purchase, self._service)

    def draw(self) -> None:
        step = 1 if self._form_changed() else self.walk.next
        self.next.disabled, self.tamper.disabled = step is None, step not in STEPS
        self.story.value, self.notice.value = self._story(step), self.said or self._verdict()
        self.money.value = self._money()
        self.cards.value, self.diagram.value = self.picture.element(), sequence(self.walk.purchase).element()

    def _form_changed(self) -> bool:
        purchase = self.walk.purchase
        return (purchase.payload.text, purchase.settlement.name) != (self.text.value, self.settlement.value)

    async def _new_buyer(self, settlement: str) -> ProxyAgent:
        taken = {agent.name for agent in self.world.agents}
        name = next(name for n in count(1) if (name := f"buyer {n}" if n > 1 else "buyer") not in taken)
        # A class may talk for longer between two steps than a request usually lasts.
        limits = replace(self.world.limits, lifetime=self._service.limits.max_lifetime * 9 // 10)
        judges = [judge] if (judge := self._service.capability.judge) and settlement_named(settlement).judged else []
        return await self.world.add_proxy(name, settlement=settlement, limits=limits, judges=judges)

    async def _follow_form(self) -> None:
        while self._form_changed():  # it may change again while an exchange is being set up
            await self.begin()

    async def _next(self) -> None:
        cheating, self.tamper.value = self.tamper.value, False
        await self._follow_form()
        if step := self.walk.next:
            await (self.walk.tamper() if cheating and step in STEPS else self.walk.advance())

    def _verdict(self) -> str:
        """What has come of the last trick or failure, judged by the record and the chain as they are now."""
        if self.walk.mishap is None:
            return ""
        story, error = self.walk.mishap
        colour, heading, moral = _harm(self.walk.purchase) or (GOOD, "✓ Caught" if error else "✓ No gain", "")
        return card(colour, heading, story, paragraph(words(error)) + paragraph(moral))

    def _story(self, step: int | None) -> str:
        if step is None:
            return card(NEUTRAL, "Done", body=paragraph("Restart, or change the request or the settlement."))
        name = self.settlement.value
        remark = f"{name} settlement" + (", in a new exchange: the form has changed" if self._form_changed() else "")
        if self.tamper.value and step in TRICKS:
            return card(BAD, f"Next: step {step}, tampered with", remark, paragraph(TRICKS[step][1]))
        story = paragraph((_STORY | _WITH_A_LOCK if settlement_named(name).locked else _STORY)[step])
        return card(SERVICE if step in _BY_SERVICE else PROXY, f"Next: step {step}, {_TITLES[step]}", remark, story)

    def _money(self) -> str:
        purchase, commitment = self.walk.purchase, self.walk.record.commitment
        fee = commitment.fee if commitment else purchase.payload.fee_cap
        deposit = card(CHAIN, f"The deposit: {money(wei)}", "is still locked") if (wei := deposited(purchase)) else ""
        return card(CHAIN, f"The fee: {money(fee)}", fee_place(purchase)[1]) + deposit


def _harm(purchase: Purchase) -> tuple[str, str, str] | None:
    """A colour, a heading and a sentence on whether a fee that has been paid buys the key."""
    record, (holder, _) = purchase.record, fee_place(purchase)
    if record.stage == Stage.DONE:
        return (BAD, "✕ Cheated", record.cheat) if record.cheat else (GOOD, "✓ No harm", "The buyer has the key now.")
    if published(purchase):
        return GOOD, "✓ No gain", "The seller's claim has put s on the chain, where the buyer can read it."
    if holder == "seller" and record.cost:
        return BAD, "✕ The fee is lost", "The seller has the fee, and nothing makes it give the true key."
    if holder == "contract":
        return GOOD, "✓ No gain", "The seller gets the fee only by publishing s. Otherwise it goes back to the buyer."
    return None
