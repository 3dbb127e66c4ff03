# Every parameter of the graph, at its default. Copy this file, change or delete entries, and give it as
# params_file:=FILE (or --params-file FILE). Arguments take precedence. Those marked "live" can change at run time:
#   ros2 param set /camera corruption fog

/**/camera:
  ros__parameters:
    # address of the Donkey simulator
    host: "127.0.0.1"
    # port of the Donkey simulator
    port: 9091
    # scene to load in the Donkey simulator
    scene: "mini_monaco"
    # cross-track error that counts as a crash in the Donkey simulator
    max_cte_m: 1.0
    # sim, donkey, camera, the path of a tub, video or bag, or an image topic
    source: "sim"
    # frame rate of the embedded simulator or a recording
    rate_hz: 20.0
    # track of the embedded simulator: a name, or a centerline CSV
    track: "circuit"
    # theme of the embedded simulator: park, mountain, desert, hall or carpet
    look: "park"
    # end the run when a simulated car is stalled this long; 0 never
    give_up_s: 10.0
    # none, dark, rain, fog, snow, haze, cycle, another name, or package.module:name (live)
    corruption: "none"
    # strength of the corruption: 0 none, 1 as in the paper, up to 3 (live)
    severity: 1.0
    # seed of the corruption, and at start-up of the embedded simulator (live)
    seed: 0
    # the car stops once the frame behind its last command is this old
    max_age_s: 0.2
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
    # your Donkey car's myconfig.py, for its camera settings, crop, throttle and wiring
    myconfig: ""

/**/detector:
  ros__parameters:
    # score at which the gate opens; 0 uses the detector's threshold (live)
    threshold: 0.0
    # consecutive clean frames that close the gate (live)
    close_after: 3

/**/repair:
  ros__parameters:
    # cyclegan, pix2pix, none, another method's name, an .onnx file, or package.module:name (live)
    repair: "cyclegan"
    # repair flagged frames only; false repairs every frame (live)
    gate: true

/**/controller:
  ros__parameters:
    # auto, plain, robust, an .onnx file, a Donkey pilot, or package.module:name (live)
    controller: "auto"
    # blindness, from 0 to 1, above which the throttle is reduced (live)
    slow_from: 0.2
    # fraction of the throttle that remains just before a stop (live)
    slowest: 0.35
    # blind frames that stop the car; twice as many usable frames restart it (live)
    blind_frames: 3
    # frames with no new view, under throttle, that stop the car (live)
    frozen_frames: 8

/**/recorder:
  ros__parameters:
    # directory for a tub of the frames, applied commands and detections
    record: ""
    # record drive/applied; false records drive, as a graph with no car always does
    record_applied: true

# These apply to the detector, repair and controller nodes. Under one of those nodes, they apply to it alone.
/**:
  ros__parameters:
    # directory written by `fit` or `train`; its files replace the shipped ones
    models: ""
    # frames like the controller's training data: auto, none, a recording or a file
    reference: "auto"
    # execution provider: auto, cpu, cuda or tensorrt
    provider: "auto"
    # threads per model
    threads: 1
