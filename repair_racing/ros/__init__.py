"""ROS 2 nodes over the stages, message conversion, and the bringup of the graph."""
