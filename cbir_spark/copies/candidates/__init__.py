"""The first stage: proposing pairs that may be copies, from their stored statistics."""
