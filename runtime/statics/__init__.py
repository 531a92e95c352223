"""Static Python values: describing them, proving two of them equal, and making them again."""
