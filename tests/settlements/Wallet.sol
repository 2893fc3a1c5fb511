// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Payouts} from "./Payouts.sol";

/// @title A controller that misbehaves when it is paid
contract Wallet {
    enum Mood {
        Accepts,
        Reverts,
        Reenters
    }

    Mood private _mood;
    address private _identity;
    bool private _inside;

    function behave(Mood mood, address identity) external {
        (_mood, _identity) = (mood, identity);
    }

    function act(address target, bytes calldata data) external payable {
        (bool done, bytes memory reason) = target.call{value: msg.value}(data);
        assembly {
            if iszero(done) { revert(add(reason, 32), mload(reason)) }
        }
    }

    receive() external payable {
        require(_mood != Mood.Reverts);
        if (_mood == Mood.Reenters && !_inside) {
            _inside = true;
            Payouts(msg.sender).withdraw(_identity);
            _inside = false;
        }
    }
}
