"""Messages, ids, encryption, events and errors. Nothing here does I/O."""
