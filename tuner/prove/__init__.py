"""Checks that a config must pass before it is recommended."""
