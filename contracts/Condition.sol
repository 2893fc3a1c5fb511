// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {ExchangeLedger, Response} from "./ExchangeLedger.sol";
import {ICondition} from "./ICondition.sol";
import {Payouts} from "./Payouts.sol";

/// @title The checks that every condition shares
/// @notice To write a condition, inherit this and say in `_accept` what else must hold and who gets the fee.
abstract contract Condition is ICondition, Payouts {
    struct Fulfilment {
        uint64 time; // zero: not fulfilled
        uint8 state; // for a condition that has more to remember; it shares the slot, and so costs next to nothing
    }

    ExchangeLedger public immutable ledger;

    mapping(bytes32 id => Fulfilment) internal _fulfilments;

    error WrongCondition(bytes32 id, address committed);
    error WrongAmount(bytes32 id, uint256 fee, uint256 sent);
    error AlreadyFulfilled(bytes32 id);

    constructor(ExchangeLedger ledger_) Payouts(ledger_.registry()) {
        ledger = ledger_;
    }

    /// @notice Step 5: the proxy agent fulfils the condition of a committed response.
    function fulfil(Response calldata response, bytes calldata proof) external payable {
        registry.requireController(response.proxy, msg.sender);
        ledger.requireResponse(response);
        if (response.condition != address(this)) revert WrongCondition(response.id, response.condition);
        if (msg.value != response.fee) revert WrongAmount(response.id, response.fee, msg.value);
        if (isFulfilled(response.id)) revert AlreadyFulfilled(response.id);

        _fulfilments[response.id].time = uint64(block.timestamp);
        _accept(response, proof);
        emit Fulfilled(response.id, response.fee, block.timestamp);
    }

    /// @notice Step 6: the service agent releases the key once this is true.
    function isFulfilled(bytes32 id) public view returns (bool) {
        return fulfilledAt(id) != 0;
    }

    /// @notice When the exchange was fulfilled. Zero if it was not.
    function fulfilledAt(bytes32 id) public view returns (uint256) {
        return _fulfilments[id].time;
    }

    /// @inheritdoc Payouts
    function owed(address identity) public view override(ICondition, Payouts) returns (uint256) {
        return super.owed(identity);
    }

    /// @inheritdoc Payouts
    function withdraw(address identity) public override(ICondition, Payouts) {
        super.withdraw(identity);
    }

    /// @dev Revert to refuse. The fee has arrived: credit it to someone in `_owed`, now or later.
    function _accept(Response calldata response, bytes calldata proof) internal virtual;
}
