# What the node did with one sweep. Sweeps that it skipped are only counted.

uint8 DENSIFIED=0
uint8 PASSED_THROUGH=1  # only the measured returns were published
uint8 REJECTED=2        # not a readable cloud, or already upsampled, so nothing was published

std_msgs/Header header  # the sweep's own stamp and frame
uint8 outcome
string reason           # why it was not densified

uint32 points_in        # measured returns
uint32 points_out
float32 fit_share       # of the measured returns, the share that lies on a calibrated beam

uint8 memory_sweeps     # past sweeps that were used
string memory_status    # "in use", or why no past sweep was
float32 speed_mps       # of the sensor, as registration found it; NaN if it found none

string[] stage_names
float32[] stage_ms      # one for each of stage_names
float32 total_ms        # from the sweep's arrival until its result had been published

uint64 sweeps_skipped      # dropped because 256 MiB of sweeps were waiting, since configure
uint32 skipped_since_last  # of those, since the previous message

string device
string scan_backend
