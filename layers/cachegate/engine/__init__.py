"""Carries a call from the caller's body to what is learned from its reply. Start with call.py."""
