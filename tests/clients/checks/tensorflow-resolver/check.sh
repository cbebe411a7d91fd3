# TensorFlow's SlurmClusterResolver: each task derives the cluster, its index and its GPU, and sums its shard.
export TF_CPP_MIN_LOG_LEVEL=2
timeout 200 sbatch --quiet --wait job.sh
diff - <(cat even.* uneven.*) <<'EXPECTED'
0 node1 0 1740 node1:9000 node1:9001 node2:9000 node2:9001
1 node1 1 1770 node1:9000 node1:9001 node2:9000 node2:9001
2 node2 0 1800 node1:9000 node1:9001 node2:9000 node2:9001
3 node2 1 1830 node1:9000 node1:9001 node2:9000 node2:9001
0 node1 0 2340 node1:9000 node1:9001 node2:9000
1 node1 1 2380 node1:9000 node1:9001 node2:9000
2 node2 0 2420 node1:9000 node1:9001 node2:9000
EXPECTED
