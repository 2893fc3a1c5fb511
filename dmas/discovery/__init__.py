"""Finding agents by delegation: strategies, termination rules and FirstSelect."""
