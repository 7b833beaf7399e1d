"""How every computation reaches the hardware: tiles, blocks and compiled programs."""
