"""Everything that touches a chain: nodes, the sender, the watcher, contracts and keys."""
