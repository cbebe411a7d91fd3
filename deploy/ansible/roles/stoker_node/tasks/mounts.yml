---
- name: Install the NFS client
  ansible.builtin.apt:
    name: nfs-common
    install_recommends: false

- name: Mount the folders at each boot
  ansible.builtin.lineinfile:
    path: /etc/fstab
    regexp: ^[^#\s]\S*\s+{{ stoker_escaped | regex_escape }}\s+nfs
    line: "{{ stoker_address }}:{{ stoker_escaped }} {{ stoker_escaped }} nfs {{ stoker_nfs_mount_options }} 0 0"
  vars:
    stoker_address: "{{ hostvars[stoker_nfs_server].ansible_host | default(stoker_nfs_server) }}"
    stoker_escaped: '{{ item | replace(" ", "\040") }}'
  loop: "{{ stoker_nfs_folders }}"

- name: See which are mounted
  ansible.builtin.command:
    argv: [findmnt, --types, "nfs,nfs4", --mountpoint, "{{ item }}"]
  loop: "{{ stoker_nfs_folders }}"
  register: stoker_mounted
  changed_when: false
  failed_when: false
  check_mode: false

# The module for this is not part of ansible-core.
- name: Mount the others now # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: [mount, -o, X-mount.mkdir, "{{ item }}"]
  loop: "{{ stoker_mounted.results | rejectattr('rc', 'eq', 0) | map(attribute='item') | list }}"
  changed_when: true
