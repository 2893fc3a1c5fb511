// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {AgentRegistry} from "./AgentRegistry.sol";
import {Channels} from "./Channels.sol";
import {ExchangeLedger, Response} from "./ExchangeLedger.sol";
import {ICondition} from "./ICondition.sol";

/// @title Ratings, each backed by a settled exchange
/// @notice A service agent can buy from itself under another DID, so a reader must choose whose ratings count.
contract Reputation {
    uint8 public constant MAX_STARS = 5;

    AgentRegistry public immutable registry;
    ExchangeLedger public immutable ledger;
    Channels public immutable channels;

    mapping(bytes32 exchange => bool) public rated;
    mapping(bytes32 channel => uint256) public channelRatings;

    /// @param subject The id of the exchange or the channel.
    event Rated(bytes32 indexed subject, address indexed proxy, address indexed service, uint8 stars);

    error NotSettled(bytes32 id);
    error AlreadyRated(bytes32 id);
    error NoUnratedRedemption(bytes32 id, uint256 redemptions);
    error StarsOutOfRange(uint8 stars);

    constructor(ExchangeLedger ledger_, Channels channels_) {
        registry = ledger_.registry();
        ledger = ledger_;
        channels = channels_;
    }

    /// @notice The proxy agent of an exchange whose condition is fulfilled, or that had none, rates it once.
    function rate(Response calldata r, uint8 stars) external {
        ledger.requireResponse(r);
        if (r.condition != address(0) && !ICondition(r.condition).isFulfilled(r.id)) revert NotSettled(r.id);
        if (rated[r.id]) revert AlreadyRated(r.id);

        rated[r.id] = true;
        _rate(r.id, r.proxy, r.service, stars);
    }

    /// @notice The proxy agent of a channel rates it once for each redemption that paid the service agent.
    function rateChannel(bytes32 id, uint8 stars) external {
        Channels.Channel memory c = channels.channel(id);
        if (channelRatings[id] >= c.redemptions) revert NoUnratedRedemption(id, c.redemptions);

        channelRatings[id]++;
        _rate(id, c.proxy, c.service, stars);
    }

    function _rate(bytes32 subject, address proxy, address service, uint8 stars) private {
        registry.requireController(proxy, msg.sender);
        if (stars < 1 || stars > MAX_STARS) revert StarsOutOfRange(stars);
        emit Rated(subject, proxy, service, stars);
    }
}
