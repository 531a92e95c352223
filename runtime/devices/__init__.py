"""Finds out what hardware and drivers this machine has, without opening a device."""
