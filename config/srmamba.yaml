# The node's parameters, at their defaults. Copy this file and pass it as params_file:=.
/**:
  ros__parameters:
    # A profile's name or YAML file. Empty: calibrate from the sweeps.
    sensor: ""
    # Profile of the dense sensor to imitate. Empty: space new beams evenly.
    target: ""
    # The sensor's TF frame, for clouds moved into another frame.
    sensor_frame: ""
    # The TF frame of the robot's odometry. Empty: use only the clouds.
    odom_frame: ""
    # A safetensors checkpoint. Empty: the packaged weights.
    weights: ""
    # auto, cpu, cuda or cuda:N.
    device: "auto"
    # auto, triton, mamba_ssm, numba or torch.
    scan_backend: "auto"
    # Run the network in 16 bits on a GPU, and on a CPU that has bf16.
    half_precision: true
    # On CUDA, use torch.compile: faster, after a slow start.
    compile: false
    # CPU threads. 0 leaves the choice to PyTorch.
    threads: 0
    # Predicted points below this confidence are left out.
    min_confidence: 0.65
    # Past sweeps whose measured returns are used. 0 turns memory off.
    memory_sweeps: 10
    # Nearer returns seed no predictions.
    min_range_m: 0.5
    # Farther returns seed no predictions.
    max_range_m: 200.0
    # A sweep that takes longer to densify is passed through.
    deadline_s: 0.5
    # Diagnostics warn after this long without a sweep.
    input_timeout_s: 2.0
    # Configure and activate at start-up, with no lifecycle manager.
    autostart: false
