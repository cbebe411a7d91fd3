---
- name: See whether the node has joined
  ansible.builtin.stat:
    path: /var/lib/stoker/nodes/{{ stoker_node_name }}/identity/identity.json
    get_checksum: false
  register: stoker_identity

- name: Join with an invitation
  when: (stoker_rejoin | bool or not stoker_identity.stat.exists) and not ansible_check_mode
  block:
    - name: Ask the controller for an invitation
      ansible.builtin.command:
        argv: "{{ stoker_invite + (['--trusted'] if stoker_node_trusted | bool else []) }}"
      vars:
        stoker_invite: [/opt/stoker/bin/stoker, invite, --dir, /var/lib/stoker, "{{ stoker_node_name }}"]
      delegate_to: "{{ groups.stoker_controller | first }}"
      register: stoker_invitation
      changed_when: true
      failed_when: false
      no_log: true

    # Apart, since the task above must not show its output.
    - name: Check that the controller gave one
      ansible.builtin.assert:
        that: stoker_invitation.rc == 0
        fail_msg: "{{ stoker_invitation.stderr | default(stoker_invitation.msg) }}"
        quiet: true

    - name: Trade it for a certificate
      ansible.builtin.command:
        argv: [/opt/stoker/bin/stoker, agent, /var/lib/stoker, --join, "-", --join-only]
        stdin: "{{ stoker_invitation.stdout | split | last }}"
      changed_when: true

- name: Run the agent
  ansible.builtin.systemd_service:
    name: stoker-agent
    enabled: true
    state: started

- name: Put sbatch and the other commands on every user's PATH
  ansible.builtin.command:
    argv: "{{ ['/opt/stoker/bin/stoker', 'link', '/usr/local/bin'] + (['--force'] if stoker_hide_slurm | bool else []) }}"
    creates: /usr/local/bin/sbatch
  environment:
    STOKER_DIR: /var/lib/stoker
