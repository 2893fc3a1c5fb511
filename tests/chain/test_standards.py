"""Other people's software reads what our agents publish."""

import json
import subprocess
from contextlib import AsyncExitStack, contextmanager

import pytest

import dmas
from dmas.chain import programs

RESOLVER = {"ethr-did-resolver": "11.1.3"}

# For each DID that it reads, prints its resolution, with each base58 key decoded by the resolver's own dependency.
RESOLVE = """
const [rpcUrl, registry] = process.argv.slice(1);
const {Resolver} = require("did-resolver"), {getResolver} = require("ethr-did-resolver"), ethers = require("ethers");
const decoding = (name, value) => name == "publicKeyBase58" ? ethers.toBeHex(ethers.decodeBase58(value), 32) : value;
require("readline").createInterface(process.stdin).on("line", async did => {
    const resolver = new Resolver(getResolver({chainId: 31337, rpcUrl, registry}));
    console.log(JSON.stringify(await resolver.resolve(did), decoding));
});
"""


@contextmanager
def resolver(world):
    command = ["node", "-e", RESOLVE, world.chain.node.url, world.deployment.registry]
    folder = programs.install(RESOLVER, "The resolver")
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:

        def resolve(agent):
            print(agent.did, file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield resolve


def assert_describes(resolution, agent):
    document, profile = resolution["didDocument"], agent.profile
    methods = document["verificationMethod"]
    keys = [method for method in methods if method["type"] == "X25519KeyAgreementKey2019"]
    assert document["id"] == agent.did
    assert [key["publicKeyBase58"] for key in keys] == ["0x" + profile.key.hex()]
    assert keys[0]["id"] in document["keyAgreement"]
    assert methods[0]["blockchainAccountId"] == f"eip155:31337:{profile.controller}"
    services = [(service["type"], service["serviceEndpoint"]) for service in document["service"]]
    assert services == [("AgentCapability", json.loads(profile.capability.encode()))]


@pytest.mark.needs("npm", "node")
async def test_the_stock_resolver_follows_an_agent_through_its_life():
    async with await dmas.World.create("anvil") as world, AsyncExitStack() as stack:
        resolve = stack.enter_context(resolver(world))
        shout = await world.add_service("shout", lambda request: "", description="Schreit: 大声", fee=10**24)
        alice = await world.add_proxy("alice")
        for agent in (shout, alice):
            assert_describes(resolve(agent), agent)

        first = shout.profile
        for change in (
            lambda: shout.update(description="Whispers", fee=7),
            shout.rotate_key,
            shout.rotate_controller,
            lambda: shout.update(description=first.capability.description, fee=first.capability.fee),  # and back
        ):
            before = shout.profile
            await change()
            assert shout.profile != before
            assert_describes(resolve(shout), shout)

        await shout.revoke()
        revoked, untouched = resolve(shout), resolve(alice)
        assert revoked["didDocumentMetadata"]["deactivated"] is True
        assert not revoked["didDocument"]["verificationMethod"] and "service" not in revoked["didDocument"]
        assert_describes(untouched, alice)


@pytest.mark.needs(module="pyld")
async def test_a_json_ld_processor_expands_the_capability_offline(world, shout):
    from pyld import jsonld

    router = await world.add_router("desk", [shout], description="Routes", examples=["one", "two"], fee=5)
    published = json.loads(world.contracts.directory.records[router.address].schema)
    options = {"documentLoader": lambda url, *_: pytest.fail(f"it would fetch {url}")}
    [node] = jsonld.expand(published, options)
    assert node["@type"] == ["urn:dmas:ServiceAgent"]
    assert node["https://schema.org/name"] == [{"@value": "desk"}]
    assert node["urn:dmas:fee"] == [{"@value": "5"}]
    assert node["urn:dmas:children"][0]["urn:dmas:dids"] == [{"@value": shout.did}]
    assert jsonld.compact(node, published["@context"], options).keys() == published.keys()  # no field was dropped
