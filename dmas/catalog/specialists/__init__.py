"""The handlers of the default world's 28 terminal agents, which `data/agents.csv` names.

Every command imports all of them, so slow libraries are imported, and patterns compiled, on first use.
"""
