"""The client of the Donkey simulator protocol."""
