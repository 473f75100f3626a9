"""The door's groups of rarer operations, which `Machine` offers as attributes."""
