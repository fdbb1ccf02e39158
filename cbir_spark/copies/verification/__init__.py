"""The second stage: aligning a proposed pair, confirming it, and describing the edit."""
