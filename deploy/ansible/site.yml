---
- name: File server
  hosts: stoker_nfs
  become: true
  roles:
    - stoker_nfs

# Before the nodes, since it invites them, and serves older agents but not newer ones.
- name: Controller
  hosts: stoker_controller
  become: true
  any_errors_fatal: true
  roles:
    - stoker_controller

- name: Nodes
  hosts: stoker_nodes
  become: true
  roles:
    - stoker_node
