"""Choosing what to launch next."""
