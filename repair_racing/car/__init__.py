"""The PCA9685 output, its calibration, arming and the failsafe process. Independent of ROS."""
