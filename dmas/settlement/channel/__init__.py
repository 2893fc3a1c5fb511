"""Commitments as signatures and fees as vouchers, against one deposit: no block on the critical path."""

from dmas.settlement.channel.buyer import ChannelBuyer
from dmas.settlement.channel.seller import ChannelSeller
from dmas.settlement.interface import Settlement

CHANNEL = Settlement("channel", ChannelBuyer, ChannelSeller, locked=True)
