"""What both engines share: entry points, signatures, pytrees and the checks of each argument."""
