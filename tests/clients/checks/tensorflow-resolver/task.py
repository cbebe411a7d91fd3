import os
import sys

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.SlurmClusterResolver(port_base=9000)
workers = resolver.cluster_spec().as_dict()["worker"]
_, index = resolver.get_task_info()
shard = tf.reduce_sum(tf.range(index, 120, len(workers)))
with open(f"{sys.argv[1]}.{index}", "w") as report:
    print(index, os.environ["SLURMD_NODENAME"], os.environ["CUDA_VISIBLE_DEVICES"], int(shard), *workers, file=report)
