// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AgentRegistry} from "./AgentRegistry.sol";

/// @notice What a service agent commits to. The last three fields are the paper's condition, eta.
struct Response {
    bytes32 id;
    address proxy;
    address service;
    bytes32 envelopeHash;
    address condition; // zero: the key is free
    uint256 fee;
    bytes terms;
}

/// @title The record of who asked whom, and who answered
/// @notice Holds hashes only: no question, no answer, no money. Nobody owns this contract.
contract ExchangeLedger {
    enum Stage {
        Unknown,
        Requested,
        Responded
    }

    bytes32 private constant REQUESTED = bytes32(uint256(1));

    AgentRegistry public immutable registry;

    /// @dev Zero, then REQUESTED, then the hash of the response. The details are in the events.
    mapping(bytes32 id => bytes32) private _commitments;

    event RequestCommitted(bytes32 indexed id, address indexed proxy, address indexed service, bytes32 requestHash);
    event ResponseCommitted(
        bytes32 indexed id,
        address indexed proxy,
        address indexed service,
        bytes32 envelopeHash,
        address condition,
        uint256 fee,
        bytes terms
    );

    error WrongStage(bytes32 id, Stage expected, Stage actual);
    error WrongId(bytes32 expected, bytes32 given);
    error FeeWithoutCondition(bytes32 id, uint256 fee);
    error NotTheCommittedResponse(bytes32 id);

    constructor(AgentRegistry registry_) {
        registry = registry_;
    }

    /// @notice Step 1: the proxy agent commits to a request.
    function commitRequest(address proxy, address service, bytes32 requestHash) external {
        registry.requireActive(proxy);
        registry.requireActive(service);
        registry.requireController(proxy, msg.sender);
        bytes32 id = exchangeId(proxy, service, requestHash);
        _requireStage(id, Stage.Unknown);

        _commitments[id] = REQUESTED;
        emit RequestCommitted(id, proxy, service, requestHash);
    }

    /// @notice Step 4: the service agent commits, once, to an encrypted answer and the condition for its key.
    function commitResponse(Response calldata r, bytes32 requestHash) external {
        registry.requireController(r.service, msg.sender);
        bytes32 id = exchangeId(r.proxy, r.service, requestHash);
        if (r.id != id) revert WrongId(id, r.id);
        _requireStage(id, Stage.Requested);
        if (r.condition == address(0) && r.fee != 0) revert FeeWithoutCondition(id, r.fee);

        _commitments[id] = keccak256(abi.encode(r));
        emit ResponseCommitted(id, r.proxy, r.service, r.envelopeHash, r.condition, r.fee, r.terms);
    }

    /// @notice Revert unless `isResponse(r)`.
    function requireResponse(Response calldata r) external view {
        if (!isResponse(r)) revert NotTheCommittedResponse(r.id);
    }

    /// @notice Whether `r` is, field for field, what the service agent committed.
    function isResponse(Response calldata r) public view returns (bool) {
        return keccak256(abi.encode(r)) == _commitments[r.id];
    }

    /// @notice Stands in for the paper's hash of the request transaction, which a contract cannot read.
    function exchangeId(address proxy, address service, bytes32 requestHash) public view returns (bytes32) {
        return keccak256(abi.encode(block.chainid, address(this), proxy, service, requestHash));
    }

    /// @notice How far the exchange has come on this ledger.
    function stage(bytes32 id) public view returns (Stage) {
        if (_commitments[id] == 0) return Stage.Unknown;
        return _commitments[id] == REQUESTED ? Stage.Requested : Stage.Responded;
    }

    function _requireStage(bytes32 id, Stage expected) private view {
        if (stage(id) != expected) revert WrongStage(id, expected, stage(id));
    }
}
