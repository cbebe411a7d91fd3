#!/bin/bash
#SBATCH --job-name=mnist_container
#SBATCH --time=1:00:00
#SBATCH --container-image=./tensorflow          # Or a registry's image, an archive or a squashfs file.
#SBATCH --container-writable
#SBATCH --container-workdir=/mnt/test
#STOKER --volume=s3://mnist:/mnt/test           # The bucket that holds the digits and the program.
#SBATCH --output=/mnt/test/mnist_train_%j.out   # So the log is written to the bucket.
#STOKER --retain=1h                             # Keep the container for `stoker shell` after the job ends.
set -e

srun python3 mnist_train.py --data "$1"

# This stays in the container, and not in the bucket.
mkdir /model
cp "$TMPDIR/mnist.keras" /model
