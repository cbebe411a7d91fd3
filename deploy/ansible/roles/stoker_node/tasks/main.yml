---
- name: Install Stoker
  ansible.builtin.import_role:
    name: stoker_install

- name: Install what containers and volumes need
  ansible.builtin.apt:
    name: "{{ stoker_node_packages }}"
    install_recommends: false

- name: Keep the cleaner of /tmp away from jobs' folders
  ansible.builtin.copy:
    content: "x /tmp/stoker-*\n"
    dest: /etc/tmpfiles.d/stoker.conf
    mode: "0644"

- name: Install the NVIDIA driver and container toolkit
  ansible.builtin.import_tasks: nvidia.yml
  when: stoker_nvidia | bool

- name: Hold the kernel and the driver, or let them go
  ansible.builtin.import_tasks: holds.yml

- name: Mount the file server's folders
  ansible.builtin.import_tasks: mounts.yml
  when: stoker_nfs_folders | length > 0 and stoker_nfs_server not in ['', inventory_hostname]

- name: Join the cluster
  ansible.builtin.import_tasks: join.yml
