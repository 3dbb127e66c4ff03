"""The embedded simulator as a Donkey protocol server."""
