# stoker train --config job.yml
name: mnist-two-nodes
command: train.py
nodes: 2
flags:
  epochs: 3
