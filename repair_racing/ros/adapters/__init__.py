"""Frame sources, the simulator bridge and drive outputs."""
