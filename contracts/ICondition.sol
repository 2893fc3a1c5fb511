// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Response} from "./ExchangeLedger.sol";

/// @title What a proxy agent must do before it gets the key: the paper's eta
/// @dev Agents assume of an implementation that:
/// - `fulfil` reverts unless the response is the ledger's, names this contract and comes with exactly its fee;
/// - an exchange is fulfilled at most once, and stays fulfilled;
/// - money leaves by `withdraw`, to the identity's current controller.
/// Inherit `Condition` to get all three.
interface ICondition {
    event Fulfilled(bytes32 indexed id, uint256 fee, uint256 time);

    /// @param proof Whatever the condition wants besides the fee, such as a credential.
    function fulfil(Response calldata response, bytes calldata proof) external payable;

    function isFulfilled(bytes32 id) external view returns (bool);

    function owed(address identity) external view returns (uint256);

    function withdraw(address identity) external;
}
