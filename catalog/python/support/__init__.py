"""What the operators' files are written with."""
