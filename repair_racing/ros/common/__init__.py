"""The base node, message conversion, topics, QoS and the executor."""
