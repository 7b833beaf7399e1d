"""Writing files safely, and the formats of feature tables."""
