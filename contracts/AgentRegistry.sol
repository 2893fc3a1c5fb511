// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @title The paper's Verifiable Agent Registry and Verifiable Data Registry in one contract
/// @notice An agent's identity is the address that registered it: `did:ethr:<chain id>:<identity>`.
/// @dev Emits ERC-1056's events, so a stock `did:ethr` resolver can read it. Nobody owns this contract.
contract AgentRegistry {
    enum Status {
        Unknown,
        Active,
        Revoked
    }

    struct Agent {
        Status status;
        address controller; // the account that signs for the agent and receives its money
        uint64 changed; // the block of the last change
        bytes32 key; // the X25519 public key that messages are sealed to
        bytes32 capabilityHash; // keccak of the JSON-LD capability schema, which travels in an event
    }

    uint256 public constant MAX_CAPABILITY_BYTES = 16 * 1024;
    bytes32 private constant KEY = "did/pub/X25519/enc/base58";
    bytes32 private constant CAPABILITY = "did/svc/AgentCapability";
    uint256 private constant FOREVER = type(uint48).max;
    uint256 private constant WITHDRAWN = 0;

    mapping(address identity => Agent) public agents;

    /// @notice What is stored after each change, so that an index needs no call per agent.
    event AgentChanged(
        address indexed identity, Status status, address controller, bytes32 key, bytes32 capabilityHash
    );
    event DIDOwnerChanged(address indexed identity, address owner, uint256 previousChange);
    event DIDAttributeChanged(
        address indexed identity, bytes32 name, bytes value, uint256 validTo, uint256 previousChange
    );

    error AlreadyRegistered(address identity);
    error NotRegistered(address identity);
    error AgentRevoked(address identity);
    error NotController(address identity, address controller, address caller);
    error CapabilityTooLarge(uint256 size, uint256 limit);
    error WrongOldCapability(bytes32 stored, bytes32 given);
    error ZeroController(address identity);

    /// @dev Every change is made by the controller of an active agent, and is announced afterwards.
    modifier changes(address identity) {
        requireActive(identity);
        requireController(identity, msg.sender);
        _;
        _announce(identity);
    }

    /// @notice Register the caller's address as an identity. An address registers once, ever.
    function register(bytes32 key, bytes calldata capability) external {
        Agent storage agent = agents[msg.sender];
        if (agent.status != Status.Unknown) revert AlreadyRegistered(msg.sender);
        agent.status = Status.Active;
        agent.controller = msg.sender;
        _setKey(msg.sender, key);
        _setCapability(msg.sender, capability);
        _announce(msg.sender);
    }

    /// @notice Replace the capability schema.
    /// @param old The current schema. ERC-1056 withdraws a value by repeating it, and only its hash is stored.
    function update(address identity, bytes calldata old, bytes calldata capability) external changes(identity) {
        bytes32 stored = agents[identity].capabilityHash;
        if (keccak256(old) != stored) revert WrongOldCapability(stored, keccak256(old));
        emit DIDAttributeChanged(identity, CAPABILITY, old, WITHDRAWN, changed(identity));
        _setCapability(identity, capability);
    }

    /// @notice Replace the encryption key.
    function rotateKey(address identity, bytes32 key) external changes(identity) {
        emit DIDAttributeChanged(identity, KEY, abi.encode(agents[identity].key), WITHDRAWN, changed(identity));
        _setKey(identity, key);
    }

    /// @notice Hand the identity, and all money owed to it, to another account. The DID stays the same.
    function rotateController(address identity, address controller) external changes(identity) {
        if (controller == address(0)) revert ZeroController(identity);
        agents[identity].controller = controller;
        emit DIDOwnerChanged(identity, controller, changed(identity));
    }

    /// @notice End the identity for good. Its controller may still settle open exchanges and take its money.
    function revoke(address identity) external changes(identity) {
        agents[identity].status = Status.Revoked;
        emit DIDOwnerChanged(identity, address(0), changed(identity));
    }

    /// @notice The block of the identity's last change, where a resolver starts to read. Zero if unknown.
    function changed(address identity) public view returns (uint256) {
        return agents[identity].changed;
    }

    /// @notice The account that acts for the identity, also after revocation. Zero if unknown.
    function controllerOf(address identity) external view returns (address) {
        return agents[identity].controller;
    }

    /// @notice Revert unless the identity may start something new.
    function requireActive(address identity) public view {
        Status status = agents[identity].status;
        // An enum, which nobody can nudge as they can a balance.
        // slither-disable-start incorrect-equality
        if (status == Status.Unknown) revert NotRegistered(identity);
        if (status == Status.Revoked) revert AgentRevoked(identity);
        // slither-disable-end incorrect-equality
    }

    /// @notice Revert unless `caller` acts for the identity.
    function requireController(address identity, address caller) public view {
        address controller = agents[identity].controller;
        if (caller != controller) revert NotController(identity, controller, caller);
    }

    function _setKey(address identity, bytes32 key) private {
        agents[identity].key = key;
        emit DIDAttributeChanged(identity, KEY, abi.encode(key), FOREVER, changed(identity));
    }

    function _setCapability(address identity, bytes calldata capability) private {
        if (capability.length > MAX_CAPABILITY_BYTES) {
            revert CapabilityTooLarge(capability.length, MAX_CAPABILITY_BYTES);
        }
        agents[identity].capabilityHash = keccak256(capability);
        emit DIDAttributeChanged(identity, CAPABILITY, capability, FOREVER, changed(identity));
    }

    function _announce(address identity) private {
        Agent storage agent = agents[identity];
        agent.changed = uint64(block.number);
        emit AgentChanged(identity, agent.status, agent.controller, agent.key, agent.capabilityHash);
    }
}
