"""The structured linear algebra behind the saddlepoints."""
