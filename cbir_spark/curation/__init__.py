"""Find faults of quality in single images, and labels that may be wrong."""
