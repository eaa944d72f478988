# The base of `srmamba ablate`. Augmentation would move the measured rows, which the even-angle
# projection does not allow.
format_version: 1
preset: compact
steps: 500
batch: 6
columns: 240
optimiser: muon
learning_rate: 0.005
beams: [16]
augment: false
