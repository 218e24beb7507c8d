"""Argument checks, data types and settings."""
