"""Fading, port correlation, port rules and antenna patterns."""
