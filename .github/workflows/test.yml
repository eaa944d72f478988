name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # The steps of docs/installing.md, in the official ROS 2 images.
  colcon:
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: ros:${{ matrix.distro }}-ros-base
      # The tests start several nodes, each with its own segment in /dev/shm.
      options: --init --shm-size=2g
    env:
      DEBIAN_FRONTEND: noninteractive
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/srmamba_ros
      - name: Install the dependencies
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          apt-get update
          # A desktop installation has the last three, whose old releases must do no harm.
          apt-get install -y python3-venv python3-coverage python3-matplotlib python3-pandas
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src -y
          python3 -m venv --system-site-packages .venv
          source .venv/bin/activate
          pip install --upgrade pip
          pip install "./src/srmamba_ros[ros,dev]"
      - name: Build
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          source .venv/bin/activate
          colcon build --cmake-args -DPython3_EXECUTABLE="$VIRTUAL_ENV/bin/python"
      - name: Check that the launch and TF tests will not skip
        run: |
          source install/setup.bash
          .venv/bin/python -c "import launch_ros, sensor_msgs_py, srmamba_ros.msg, tf2_ros"
          ros2 launch srmamba_ros upsample.launch.py --show-args
      - name: Test
        run: |
          source install/setup.bash
          colcon test --event-handlers console_direct+ --return-code-on-test-failure

  # The Dockerfile, and the node inside it on a simulated drive.
  docker:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag srmamba_ros .
      - run: >
          docker run --rm --init --ipc=host --user "$(id -u):$(id -g)" srmamba_ros
          ros2 run srmamba_ros replay --start-node

  # ruff, mypy and the tests, on the ROS wheels.
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test
