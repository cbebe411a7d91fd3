---
- name: Have the controller read its configuration
  ansible.builtin.command:
    argv: [/opt/stoker/bin/stoker, reload, --dir, /var/lib/stoker]
  register: stoker_reload
  changed_when: true
  listen: Reload the configuration

- name: Restart the controller for the keys that need it
  ansible.builtin.systemd_service:
    name: stoker-controller
    state: restarted
  when: "'restart the controller' in stoker_reload.stderr | default('')"
  listen: Reload the configuration
