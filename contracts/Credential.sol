// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Condition} from "./Condition.sol";
import {ExchangeLedger, Response} from "./ExchangeLedger.sol";
import {Signatures} from "./Signatures.sol";

/// @title The paper's "verifiable credential": an issuer vouches for the proxy agent, until a date
/// @notice Terms: the issuer's address and the hash of the claim. Proof: the expiry and the issuer's signature.
contract Credential is Condition, Signatures {
    bytes32 private constant CREDENTIAL = keccak256("Credential(address subject,bytes32 claim,uint256 expiry)");

    error CredentialExpired(uint256 expiry, uint256 time);

    constructor(ExchangeLedger ledger_) Condition(ledger_) {}

    function _accept(Response calldata response, bytes calldata proof) internal override {
        (address issuer, bytes32 claim) = abi.decode(response.terms, (address, bytes32));
        (uint256 expiry, bytes memory signature) = abi.decode(proof, (uint256, bytes));
        // A block's maker can shift the time by seconds, which an issuer allows for in the expiry.
        // slither-disable-next-line timestamp
        if (block.timestamp >= expiry) revert CredentialExpired(expiry, block.timestamp);
        _requireSignature(issuer, keccak256(abi.encode(CREDENTIAL, response.proxy, claim, expiry)), signature);

        _owed[response.service] += response.fee;
    }
}
