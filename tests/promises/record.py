"""Records additions to the public surface and rewrites the reference: `python -m tests.promises.record`."""

import sys

from tests.promises import reference, snapshot
from tests.promises.surface import surface

if __name__ == "__main__":
    old, new = snapshot.read(), snapshot.of(surface())
    if broken := snapshot.breaks(old, new):
        advice = f"Nothing was recorded. If an item was never released, delete its line from {snapshot.FILE.name}."
        sys.exit("\n".join([*broken, advice]))
    snapshot.FILE.write_text(snapshot.text(new), encoding="utf-8", newline="\n")
    reference.FILE.write_text(reference.text(surface()), encoding="utf-8", newline="\n")
    print(f"Recorded {sum(old.get(name) != entry for name, entry in new.items())} additions, and wrote the reference.")
