# A real car's parameters, at their defaults. Copy this file, change or delete entries, and give it to car.launch.py as
# params_file:=FILE. Add those of the detector, repair and controller nodes from race.yaml as needed.
# Those marked "live" can change while driving:
#   ros2 param set /actuator max_throttle 0.3

/**/controller:
  ros__parameters:
    # your own car's pilot (.h5, .keras, .tflite) or an .onnx file; there is no default
    controller: ""

/**/camera:
  ros__parameters:
    # csi0 or csi1 on a Jetson, or a USB camera's path such as /dev/video0
    device: "csi0"
    # sensor mode, such as 1280x720; empty is 1280x720 on CSI and 640x480 on USB
    capture_size: ""
    # frame rate requested from the camera
    capture_hz: 20
    # rotate the image by 180 degrees
    upside_down: false
    # fixed exposure time; 0 is automatic
    exposure_ms: 0.0
    # analog gain of a CSI camera with fixed exposure
    sensor_gain: 4.0
    # fixed white balance temperature; 0 is automatic
    white_balance_k: 0

/**/actuator:
  ros__parameters:
    # upper limit of the throttle, for the pilot and the gamepad (live)
    max_throttle: 0.25
    # multiplies the pilot's throttle (live)
    throttle_scale: 1.0
    # minimum throttle that moves the car; a stop stays 0 (live)
    dead_band: 0.0
    # offset added to the steering; positive is right (live)
    steering_trim: 0.0
    # disarm when the image is static this long under throttle; 0 never (live)
    stuck_s: 3.0
    # the car stops once the frame behind its last command is this old
    max_age_s: 0.18
    # your Donkey car's myconfig.py, for its camera settings, crop, throttle and wiring
    myconfig: ""
    # I2C bus of the PCA9685; -1 is myconfig.py's, or else that of header pins 3 and 5
    i2c_bus: -1
    # I2C address of the PCA9685; 64 is 0x40
    i2c_address: 64
    # I2C address of a JetRacer's motor board, 96 (0x60); 0 is an ESC
    motor_i2c_address: 0
    # channel of the steering servo
    steering_channel: 1
    # channel of the speed controller
    throttle_channel: 0
    # pulse of full left
    steering_left_pwm: 460
    # pulse of full right
    steering_right_pwm: 290
    # pulse of full forward
    throttle_forward_pwm: 500
    # pulse of neutral
    throttle_stopped_pwm: 370
    # pulse of full reverse
    throttle_reverse_pwm: 220
    # start ROS's joy node with the car
    gamepad: false
    # gamepad axis that steers: the left stick, sideways
    steering_axis: 0
    # gamepad axis that drives: the right stick, up and down
    throttle_axis: 4
    # a stick within this of its center is at rest
    stick_dead_zone: 0.15
    # gamepad button that arms, or returns control to the pilot: Start
    pilot_button: 7
    # gamepad button that arms for manual driving: Back
    manual_button: 6
    # gamepad button that disarms: A
    disarm_button: 0
    # gamepad button of the emergency stop: B; pilot and manual together release it
    emergency_button: 1
    # pca9685 (the servo board), ackermann (on ackermann_cmd) or twist (on cmd_vel)
    output: "pca9685"
    # with ackermann or twist, the wheel angle at full steering
    full_lock_rad: 0.35
    # with ackermann or twist, the speed at full throttle
    full_speed_mps: 4.0
    # with twist, the distance between the axles
    wheelbase_m: 0.2
    # let a controller that was trained in the simulator drive, as for a bench test
    allow_simulator_controller: false
