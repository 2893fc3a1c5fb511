// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Condition} from "./Condition.sol";
import {ExchangeLedger, Response} from "./ExchangeLedger.sol";

/// @title Pay the fee, and show some work
/// @notice Terms: one byte, a number of bits. Proof: bytes whose hash with the exchange's id starts with so many zeros.
contract Puzzle is Condition {
    error Unsolved(uint8 bits);

    constructor(ExchangeLedger ledger_) Condition(ledger_) {}

    function _accept(Response calldata response, bytes calldata proof) internal override {
        uint8 bits = uint8(response.terms[0]);
        if (uint256(keccak256(bytes.concat(response.id, proof))) >> (256 - bits) != 0) revert Unsolved(bits);

        _owed[response.service] += response.fee;
    }
}
