"""`escrow` with the burden of proof on the seller: the buyer ends with an accepted answer or its fee."""

from dmas.settlement.interface import Settlement
from dmas.settlement.warranty.buyer import WarrantyBuyer
from dmas.settlement.warranty.seller import WarrantySeller

WARRANTY = Settlement("warranty", WarrantyBuyer, WarrantySeller, locked=True, judged=True)
