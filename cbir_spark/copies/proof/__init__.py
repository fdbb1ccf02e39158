"""The third stage: proving on the files themselves that one adds nothing to the other."""
