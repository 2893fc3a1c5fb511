"""What `dmas bench` runs. Every figure here is measured, on this machine, in real time."""
