"""Reads optimized HLO for the reports: FLOPs, buffers, collectives and trip counts."""
