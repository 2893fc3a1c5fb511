import pytest
from eth_account import Account
from eth_keys.datatypes import PrivateKey
from eth_utils import to_checksum_address
from hypothesis import given
from hypothesis import strategies as st

from dmas import errors
from dmas.chain.sender import Offer, sign_transaction

NUMBERS = dict.fromkeys(["chainId", "nonce", "gas"], st.integers(0, 2**63))
AMOUNTS = dict.fromkeys(["maxPriorityFeePerGas", "maxFeePerGas", "value"], st.integers(0, 2**128))
ADDRESSES = st.binary(min_size=20, max_size=20).map(to_checksum_address)


@given(st.fixed_dictionaries(NUMBERS | AMOUNTS | {"data": st.binary(max_size=300)}, optional={"to": ADDRESSES}))
def test_a_signed_transaction_is_eth_accounts_byte_for_byte(fields):
    account = Account.from_key(b"\x11" * 32)
    offer = Offer(fields["maxFeePerGas"], fields["maxPriorityFeePerGas"])
    signed = sign_transaction(PrivateKey(account.key), fields, fields["nonce"], offer)
    assert signed == account.sign_transaction(fields).raw_transaction


@pytest.mark.parametrize("value", ["100", -1, 1.5])
async def test_a_value_that_is_not_wei_is_never_signed(world, alice, value):
    with pytest.raises(errors.InputError, match="whole number of wei"):
        await world.contracts.payment.send(alice.account, "withdraw", alice.address, value=value, gas=100_000)
