// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AgentRegistry} from "./AgentRegistry.sol";
import {Payouts} from "./Payouts.sol";
import {Signatures} from "./Signatures.sol";

/// @notice The proxy agent's promise: `total` for earlier exchanges, plus `fee` for whoever opens `lock`.
struct Voucher {
    bytes32 channel;
    uint256 sequence;
    uint256 total;
    uint256 fee;
    bytes32 lock;
    bytes32 root; // a hash chain over every response commitment so far
}

/// @title One-way payment channels: one deposit, then any number of exchanges with no transaction
/// @notice Nobody owns this contract.
contract Channels is Payouts, Signatures {
    enum State {
        Unknown,
        Open,
        Closing,
        Closed
    }

    struct Channel {
        State state;
        address proxy;
        uint64 closesAt;
        address service;
        uint64 redemptions; // how many redemptions paid something
        address proxySigner; // pinned at opening, so that a rotation voids no voucher
        uint256 deposit;
        uint256 paid;
        uint256 sequence;
    }

    bytes32 private constant VOUCHER =
        keccak256("Voucher(bytes32 channel,uint256 sequence,uint256 total,uint256 fee,bytes32 lock,bytes32 root)");

    /// @notice Seconds that a service agent has to redeem after the proxy agent gives notice.
    uint256 public immutable noticePeriod;

    mapping(bytes32 id => Channel) private _channels;

    event Opened(
        bytes32 indexed id,
        address indexed proxy,
        address indexed service,
        address proxySigner,
        address serviceSigner,
        uint256 deposit
    );
    event ToppedUp(bytes32 indexed id, uint256 deposit);
    event Redeemed(bytes32 indexed id, uint256 sequence, uint256 paid, bytes32 root, bytes32 secret);
    event NoticeGiven(bytes32 indexed id, uint256 closesAt);
    event Closed(bytes32 indexed id, uint256 refund);

    error WrongState(bytes32 id, State state);
    error LengthsDiffer(uint256 services, uint256 deposits);
    error WrongAmount(uint256 deposits, uint256 sent);
    error StaleVoucher(bytes32 id, uint256 redeemed, uint256 given);
    error BeyondDeposit(bytes32 id, uint256 deposit, uint256 due);
    error NoticeRunning(bytes32 id, uint256 until);

    constructor(AgentRegistry registry_, uint256 noticePeriod_) Payouts(registry_) {
        noticePeriod = noticePeriod_;
    }

    /// @notice Open a channel to each service agent. The same `salt` never opens a channel twice.
    function open(address proxy, address[] calldata services, uint256[] calldata deposits, bytes32 salt)
        external
        payable
    {
        registry.requireActive(proxy);
        registry.requireController(proxy, msg.sender);
        if (services.length != deposits.length) revert LengthsDiffer(services.length, deposits.length);
        uint256 sum = 0;
        for (uint256 i = 0; i < services.length; i++) {
            _open(proxy, services[i], deposits[i], salt);
            sum += deposits[i];
        }
        if (sum != msg.value) revert WrongAmount(sum, msg.value);
    }

    /// @notice Add to the deposit of an open channel.
    function topUp(bytes32 id) external payable {
        Channel storage c = _openChannelOfCaller(id);
        c.deposit += msg.value;
        emit ToppedUp(id, c.deposit);
    }

    /// @notice Pay the service agent what a voucher adds to earlier ones. Its fee counts only with the secret.
    /// @dev Only the service agent redeems: a proxy agent could sign itself a later voucher worth nothing.
    function redeem(Voucher calldata v, bytes calldata signature, bytes32 secret) external {
        Channel storage c = _liveChannel(v.channel);
        registry.requireController(c.service, msg.sender);
        _requireSignature(c.proxySigner, keccak256(abi.encode(VOUCHER, v)), signature);
        if (v.sequence < c.sequence) revert StaleVoucher(v.channel, c.sequence, v.sequence);
        bool unlocked = keccak256(abi.encode(secret)) == v.lock;
        uint256 due = unlocked ? v.total + v.fee : v.total;
        if (due > c.deposit) revert BeyondDeposit(v.channel, c.deposit, due);

        c.sequence = v.sequence;
        if (due > c.paid) {
            _owed[c.service] += due - c.paid;
            c.paid = due;
            c.redemptions++;
        }
        emit Redeemed(v.channel, v.sequence, c.paid, v.root, unlocked ? secret : bytes32(0));
    }

    /// @notice The proxy agent says that it will leave. The service agent has the notice period to redeem.
    function giveNotice(bytes32 id) external {
        Channel storage c = _openChannelOfCaller(id);
        c.state = State.Closing;
        c.closesAt = uint64(block.timestamp + noticePeriod);
        emit NoticeGiven(id, c.closesAt);
    }

    /// @notice Credit the rest of the deposit to the proxy agent: at any time by the service agent's wish,
    /// and by the proxy agent's once its notice has run out.
    function close(bytes32 id) external {
        Channel storage c = _liveChannel(id);
        if (msg.sender != registry.controllerOf(c.service)) {
            registry.requireController(c.proxy, msg.sender);
            if (c.state != State.Closing) revert WrongState(id, c.state);
            // A block's maker can shift the time by seconds; a notice period is minutes.
            // slither-disable-next-line timestamp
            if (block.timestamp < c.closesAt) revert NoticeRunning(id, c.closesAt);
        }

        c.state = State.Closed;
        _owed[c.proxy] += c.deposit - c.paid;
        emit Closed(id, c.deposit - c.paid);
    }

    /// @notice All that is stored about a channel.
    function channel(bytes32 id) external view returns (Channel memory) {
        return _channels[id];
    }

    /// @dev The service agent's signer is pinned by the event alone: its signatures are checked off the chain.
    function _open(address proxy, address service, uint256 deposit, bytes32 salt) private {
        // Views of our own registry. One bad entry reverts only the batch of the caller who chose it.
        // slither-disable-next-line calls-loop
        registry.requireActive(service);
        bytes32 id = keccak256(abi.encode(proxy, service, salt));
        if (_channels[id].state != State.Unknown) revert WrongState(id, _channels[id].state);

        _channels[id] = Channel(State.Open, proxy, 0, service, 0, msg.sender, deposit, 0, 0);
        // slither-disable-next-line calls-loop
        emit Opened(id, proxy, service, msg.sender, registry.controllerOf(service), deposit);
    }

    function _liveChannel(bytes32 id) private view returns (Channel storage c) {
        c = _channels[id];
        if (c.state != State.Open && c.state != State.Closing) revert WrongState(id, c.state);
    }

    function _openChannelOfCaller(bytes32 id) private view returns (Channel storage c) {
        c = _channels[id];
        if (c.state != State.Open) revert WrongState(id, c.state);
        registry.requireController(c.proxy, msg.sender);
    }
}
