---
- name: Restart the NFS server
  ansible.builtin.systemd_service:
    name: nfs-server
    state: restarted

- name: Read the exports again
  ansible.builtin.systemd_service:
    name: nfs-server
    state: reloaded
