"""The node table, parameter resolution, the launch actions and the process manager."""
