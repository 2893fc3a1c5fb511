// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Condition} from "./Condition.sol";
import {ExchangeLedger, Response} from "./ExchangeLedger.sol";

/// @title A hash-locked fee: the service agent is paid only by publishing the secret
/// @notice Terms: the lock, keccak of the secret. The answer's key comes from the secret and the request's
/// private salt, so publishing the secret gives it to the proxy agent alone.
contract Escrow is Condition {
    enum State {
        Unknown,
        Funded,
        Claimed,
        Refunded
    }

    /// @notice Seconds from funding until the proxy agent may take unclaimed money back.
    uint256 public immutable window;

    event Claimed(bytes32 indexed id, bytes32 secret);
    event Refunded(bytes32 indexed id);

    error NotALock(bytes32 id, bytes terms);
    error NotFunded(bytes32 id, State state);
    error WindowOpen(bytes32 id, uint256 until);
    error LengthsDiffer(uint256 responses, uint256 secrets);

    constructor(ExchangeLedger ledger_, uint256 window_) Condition(ledger_) {
        window = window_;
    }

    /// @notice Pay each service agent whose secret opens its lock. Anyone may send it, at any time before
    /// a refund. A bad entry is skipped, so that one refund cannot spoil a batch.
    function claim(Response[] calldata responses, bytes32[] calldata secrets) external {
        if (responses.length != secrets.length) revert LengthsDiffer(responses.length, secrets.length);
        for (uint256 i = 0; i < responses.length; i++) {
            Response calldata r = responses[i];
            if (states(r.id) != State.Funded || keccak256(abi.encode(secrets[i])) != bytes32(r.terms)) continue;
            // A view of our own ledger that never reverts, so no entry can block the others.
            // slither-disable-next-line calls-loop
            if (!ledger.isResponse(r)) continue;

            _fulfilments[r.id].state = uint8(State.Claimed);
            _owed[r.service] += r.fee;
            emit Claimed(r.id, secrets[i]);
        }
    }

    /// @notice After the window, the proxy agent takes back the whole of an unclaimed fee.
    function refund(Response calldata r) external {
        registry.requireController(r.proxy, msg.sender);
        ledger.requireResponse(r);
        if (states(r.id) != State.Funded) revert NotFunded(r.id, states(r.id));
        uint256 until = fulfilledAt(r.id) + window;
        // A block's maker can shift the time by seconds; an honest claim comes half a window early.
        // slither-disable-next-line timestamp
        if (block.timestamp < until) revert WindowOpen(r.id, until);

        _fulfilments[r.id].state = uint8(State.Refunded);
        _owed[r.proxy] += r.fee;
        emit Refunded(r.id);
    }

    /// @dev Only the state and the time are stored. The rest is passed in again and checked against the ledger.
    function states(bytes32 id) public view returns (State) {
        return State(_fulfilments[id].state);
    }

    function _accept(Response calldata r, bytes calldata) internal override {
        if (r.terms.length != 32) revert NotALock(r.id, r.terms);
        _fulfilments[r.id].state = uint8(State.Funded);
    }
}
