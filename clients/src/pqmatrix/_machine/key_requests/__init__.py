"""Recovery: asking for the keys that we miss, and answering others."""
