// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Condition} from "./Condition.sol";
import {ExchangeLedger, Response} from "./ExchangeLedger.sol";

/// @title The paper's condition: pay the fee
/// @notice The fee is the service agent's at once. Nothing here makes it release the key; `Escrow` does.
contract Payment is Condition {
    constructor(ExchangeLedger ledger_) Condition(ledger_) {}

    function _accept(Response calldata response, bytes calldata) internal override {
        _owed[response.service] += response.fee;
    }
}
