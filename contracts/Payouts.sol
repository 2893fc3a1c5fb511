// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AgentRegistry} from "./AgentRegistry.sol";

/// @title Money owed to identities
/// @notice Money is credited, then pulled, so a recipient that reverts blocks nobody else.
abstract contract Payouts {
    AgentRegistry public immutable registry;

    mapping(address identity => uint256) internal _owed;

    event Withdrawn(address indexed identity, address to, uint256 amount);

    error TransferFailed(address to, uint256 amount);

    constructor(AgentRegistry registry_) {
        registry = registry_;
    }

    /// @notice What the identity can withdraw, in wei.
    function owed(address identity) public view virtual returns (uint256) {
        return _owed[identity];
    }

    /// @notice Send all that is owed to the identity's current controller. Anyone may pay the gas for it.
    function withdraw(address identity) public virtual {
        uint256 amount = _owed[identity];
        // Zero only for an identity that never registered, and no such identity is owed anything.
        // slither-disable-next-line missing-zero-check
        address to = registry.controllerOf(identity);

        _owed[identity] = 0;
        emit Withdrawn(identity, to, amount);

        // The registry names the recipient, not the caller. `call`, so that a contract can be a controller;
        // the debt is already cleared, so re-entering gains nothing.
        // slither-disable-next-line arbitrary-send-eth,low-level-calls
        (bool sent,) = to.call{value: amount}("");
        if (!sent) revert TransferFailed(to, amount);
    }
}
