# Creating, changing and deleting a partition.
pairs() { local all key; all=$(cat); for key; do grep -oP "(?<!\S)$key=\S*" <<<"$all" || echo "no $key"; done | paste -sd' '; }
trap 'scontrol delete PartitionName=extra 2>/dev/null' EXIT
try scontrol create partitionname=extra nodes=node2 maxtime=14-0 defaulttime=5 maxnodes=1
sinfo -o '%P|%.10l|%L|%s|%N'
try scontrol update partitionname=extra 'nodes=node[1-2]' maxnodes=unlimited prioritytier=3
scontrol show part extra | pairs Nodes MaxNodes MaxTime DefaultTime PriorityTier TotalCPUs TRES
try scontrol delete partitionname=extra
sinfo -h -o %R
