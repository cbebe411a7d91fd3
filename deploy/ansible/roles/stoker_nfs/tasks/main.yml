---
- name: Check that there is something to export, and someone to export it to
  ansible.builtin.assert:
    # A folder with no client would be exported to the whole world.
    that: [stoker_nfs_folders | length > 0, stoker_nfs_clients | length > 0]
    fail_msg: Set stoker_nfs_folders, and stoker_nfs_clients or the group stoker_nodes.
    quiet: true

- name: Install the NFS server
  ansible.builtin.apt:
    name: nfs-kernel-server
    install_recommends: false
    cache_valid_time: 3600

# One that exists keeps its mode.
- name: Make the folders
  ansible.builtin.command:
    argv: [install, --directory, --mode=755, "{{ item }}"]
    creates: "{{ item }}"
  loop: "{{ stoker_nfs_folders + ['/etc/exports.d', '/etc/nfs.conf.d'] }}"

- name: Set the number of threads
  ansible.builtin.copy:
    content: "[nfsd]\nthreads = {{ stoker_nfs_threads }}\n"
    dest: /etc/nfs.conf.d/stoker.conf
    mode: "0644"
  notify: Restart the NFS server

- name: Export the folders
  ansible.builtin.template:
    src: stoker.exports.j2
    dest: /etc/exports.d/stoker.exports
    mode: "0644"
  notify: Read the exports again

- name: Run the NFS server
  ansible.builtin.systemd_service:
    name: nfs-server
    enabled: true
    state: started
