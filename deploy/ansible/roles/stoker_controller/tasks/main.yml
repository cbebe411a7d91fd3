---
- name: Install Stoker
  ansible.builtin.import_role:
    name: stoker_install

- name: Make the cluster's folder
  ansible.builtin.file:
    path: /var/lib/stoker
    state: directory
    mode: "0755"

- name: Configure the cluster
  ansible.builtin.template:
    src: "{{ stoker_config_file }}"
    dest: /var/lib/stoker/stoker.toml
    mode: "0600"
    validate: /opt/stoker/bin/stoker reload --check %s
  notify: Reload the configuration

- name: Run the controller
  ansible.builtin.systemd_service:
    name: stoker-controller
    enabled: true
    state: started
