// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @title EIP-712 signatures, bound to this chain and this contract
abstract contract Signatures {
    bytes32 private constant DOMAIN =
        keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)");

    error WrongSigner(address expected, address actual);

    /// @dev Reverts unless `signer` signed the struct. A signature is 65 bytes: r, s, v. Its mirror image
    /// (high s) passes too, which is harmless: no contract here uses a signature as an identifier.
    function _requireSignature(address signer, bytes32 structHash, bytes memory signature) internal view {
        bytes32 domain = keccak256(abi.encode(DOMAIN, keccak256("DMAS"), keccak256("1"), block.chainid, address(this)));
        address actual = address(0);
        if (signature.length == 65) {
            (bytes32 r, bytes32 s) = abi.decode(signature, (bytes32, bytes32));
            actual = ecrecover(keccak256(abi.encodePacked("\x19\x01", domain, structHash)), uint8(signature[64]), r, s);
        }
        if (actual == address(0) || actual != signer) revert WrongSigner(signer, actual);
    }
}
