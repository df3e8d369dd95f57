"""Published models that use a knowledge graph."""
