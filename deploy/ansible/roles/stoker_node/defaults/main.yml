---
stoker_node_name: "{{ inventory_hostname_short }}"
# Makes its root an admin of the cluster. Like the name, it is fixed when the node joins.
stoker_node_trusted: false
# Join again, as after a revocation or a long time off: ansible-playbook ... -e stoker_rejoin=true --limit NODE
stoker_rejoin: false
# Link sbatch and the rest even where that hides a real Slurm's.
stoker_hide_slurm: false
# What containers and volumes need.
stoker_node_packages: [fuse3, rclone, runc, skopeo, squashfs-tools, umoci]

# Install the driver and the container toolkit, from NVIDIA's repository.
stoker_nvidia: false
# Add nvidia-fabricmanager for a machine with NVSwitch. GPUs older than Turing need cuda-drivers, not nvidia-open.
stoker_nvidia_packages: [nvidia-open, nvidia-container-toolkit]
stoker_nvidia_repository: >-
  https://developer.download.nvidia.com/compute/cuda/repos/{{ ansible_facts.distribution | lower }}{{
  ansible_facts.distribution_version | replace('.', '') if ansible_facts.distribution == 'Ubuntu'
  else ansible_facts.distribution_major_version }}/{{ 'sbsa' if ansible_facts.architecture == 'aarch64' else 'x86_64' }}
# Whether a machine whose new driver does not load may be rebooted. That ends its jobs.
stoker_nvidia_reboot: false

# Keep apt from upgrading the kernel and the driver, which stops CUDA until the next reboot. False lifts the holds.
stoker_hold: "{{ stoker_nvidia }}"
stoker_hold_pattern: ^(linux-(image|headers|modules|generic|virtual|kbuild)|(lib|firmware-|xserver-xorg-video-)?nvidia|libcuda|libnv|cuda-drivers)

# Mounted from the first host of the group stoker_nfs, at the same paths.
stoker_nfs_folders: []
stoker_nfs_server: "{{ groups.stoker_nfs | default([]) | first | default('') }}"
# With `hard`, a job waits for a server that is away, and loses no write.
stoker_nfs_mount_options: hard,vers=4.2,nosuid,nodev,_netdev
