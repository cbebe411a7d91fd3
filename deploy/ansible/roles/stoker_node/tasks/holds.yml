---
- name: List the packages, and which are held
  ansible.builtin.command:
    argv: [dpkg, --get-selections]
  register: stoker_selections
  changed_when: false
  check_mode: false

# So that a hold which an admin made by hand is never lifted.
- name: Read which of the holds are ours
  ansible.builtin.command:
    argv: [cat, /opt/stoker/holds]
  register: stoker_our_holds
  changed_when: false
  failed_when: false
  check_mode: false

- name: Hold the kernel and the driver
  vars:
    stoker_unheld: >-
      {{ stoker_selections.stdout_lines | select('match', stoker_hold_pattern) | select('search', '\sinstall$')
      | map('split') | map('first') | list }}
  when: stoker_hold | bool and stoker_unheld | length > 0
  block:
    - name: Note the holds
      ansible.builtin.copy:
        content: "{{ (stoker_our_holds.stdout | split + stoker_unheld) | unique | join(' ') }}\n"
        dest: /opt/stoker/holds
        mode: "0644"

    - name: Hold the packages
      ansible.builtin.command:
        argv: "{{ ['apt-mark', 'hold'] + stoker_unheld }}"
      changed_when: true

- name: Lift our holds
  when: not stoker_hold | bool and stoker_our_holds.stdout | length > 0
  block:
    - name: Let the packages go
      ansible.builtin.command:
        argv: "{{ ['apt-mark', 'unhold'] + stoker_our_holds.stdout | split }}"
      changed_when: true

    - name: Forget the holds
      ansible.builtin.file:
        path: /opt/stoker/holds
        state: absent
