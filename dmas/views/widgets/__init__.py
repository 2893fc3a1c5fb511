"""The live views. Each drives real agents, and redraws from their events."""
