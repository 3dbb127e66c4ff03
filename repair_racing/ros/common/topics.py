"""The names of the topics, relative to the graph's namespace."""

IMAGE_RAW = "camera/image_raw"
CAMERA_INFO = "camera/camera_info"
CAMERA_STATUS = "camera/status"
CAMERA_RESET = "camera/reset"

DETECTOR_IMAGE = "blindness/image"
TYPES = "blindness/types"
MAP = "blindness/map"
OVERLAY = "blindness/overlay"
PROBABILITY = "blindness/probability"
REFERENCE_DISTANCE = "blindness/reference_distance"

REPAIRED_IMAGE = "repair/image"
REPAIR_STATUS = "repair/status"
REPAIR_ERROR = "repair/error"

DRIVE = "drive"
DRIVE_STATUS = "drive/status"
APPLIED = "drive/applied"
LATENCY = "latency_ms"

ACTUATOR_STATUS = "actuator/status"
JOY = "joy"
ACKERMANN = "ackermann_cmd"
TWIST = "cmd_vel"

CTE = "cte_m"
ODOMETRY = "odom"
TRACK = "track"
TRAIL = "trail"
TF = "tf"  # relative, so that each car in a namespace has its own tree

DIAGNOSTICS = "/diagnostics"
