"""The engine that runs native libraries through ctypes. It needs numpy, and no jaxlib."""
