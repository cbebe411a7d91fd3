# stoker train --config job.yml
name: mnist
experiment: digits
command: train.py
flags:
  epochs: 5
  dropout: 0.3
  lr: 1e-3
retention: 30m
options:
  time: 10:00
