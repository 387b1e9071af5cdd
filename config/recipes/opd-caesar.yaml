# One teacher. Geometry is still benchmarked, to show what the student keeps of a task that it is not taught.
extends: mopd
tasks:
  simple_geometry:
    train: false
    teacher: null
