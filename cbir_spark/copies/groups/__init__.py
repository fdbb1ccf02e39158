"""The last stage: forming groups from confirmed pairs, and deciding which files stay."""
