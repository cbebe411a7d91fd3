---
# The folders to export. The nodes mount them at the same paths, so set this for all hosts.
stoker_nfs_folders: []
# Who may mount them: names, addresses or networks. NFS believes these machines about who their users are.
stoker_nfs_clients: "{{ groups.stoker_nodes | default([]) }}"
stoker_nfs_export_options: rw,sync,root_squash,no_subtree_check
# The default of 8 is few for the readers of a training cluster.
stoker_nfs_threads: 64
