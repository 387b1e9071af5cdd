# The miniature, cut to what a real framework trains in minutes on a CPU, with a schedule that every one of them has.
extends: mini
updates: 50
checkpoint_every: 50
optimizer: {schedule: constant, warmup_updates: 0}
