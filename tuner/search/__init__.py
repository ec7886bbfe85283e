"""Proposing candidates and racing them."""
