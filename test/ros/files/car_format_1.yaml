/**/camera:
  ros__parameters:
    source: camera
    rate_hz: 20.0
    track: circuit
    look: park
    host: 127.0.0.1
    port: 9091
    scene: mini_monaco
    give_up_s: 10.0
    max_age_s: 0.18
    device: /dev/video0
    capture_size: ''
    capture_hz: 20
    upside_down: false
    exposure_ms: 0.0
    sensor_gain: 4.0
    white_balance_k: 0
/**/detector:
  ros__parameters:
    models: ''
    provider: auto
    threads: 1
    threshold: 0.0
    close_after: 5
/**/repair:
  ros__parameters:
    models: ''
    provider: auto
    threads: 1
    repair: pix2pix
    gate: true
/**/controller:
  ros__parameters:
    models: ''
    provider: auto
    threads: 1
    controller: pilot.onnx
    slow_from: 0.2
    slowest: 1.0
    blind_frames: 3
    frozen_frames: 8
/**/actuator:
  ros__parameters:
    max_throttle: 0.25
    throttle_scale: 0.5
    dead_band: 0.0
    steering_trim: -0.5
    stuck_s: 3.0
    max_age_s: 0.18
    gamepad: false
    steering_axis: 0
    throttle_axis: 4
    stick_dead_zone: 0.15
    pilot_button: 7
    manual_button: 6
    disarm_button: 0
    emergency_button: 1
    output: pca9685
    full_lock_rad: 0.35
    full_speed_mps: 4.0
    myconfig: ''
    i2c_bus: 1
    i2c_address: 64
    steering_channel: 1
    throttle_channel: 0
    steering_left_pwm: 460
    steering_right_pwm: 290
    throttle_forward_pwm: 500
    throttle_stopped_pwm: 370
    throttle_reverse_pwm: 220
