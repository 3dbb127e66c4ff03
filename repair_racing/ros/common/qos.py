"""QoS profiles. Publishers are reliable, because a best-effort publisher does not match a reliable subscriber."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

# For publishers. With a depth of 1, a slow subscriber never blocks them.
RELIABLE = QoSProfile(depth=1)
# For subscribers on the control path, which take the newest message from any publisher.
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
# For a subscriber whose messages are paired by stamp with the newest message of another topic.
RECENT = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
# For both ends of small messages that are counted or recorded.
QUEUED = QoSProfile(depth=100)
# For state that is published on change and must reach late subscribers.
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# For a viewer that may lag briefly, and for which no publisher waits.
BUFFERED = QoSProfile(depth=20, reliability=ReliabilityPolicy.BEST_EFFORT)
