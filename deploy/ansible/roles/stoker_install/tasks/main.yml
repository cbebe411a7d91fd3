---
- name: Install Python, and a compiler for the launcher
  ansible.builtin.apt:
    name: [gcc, libc6-dev, python3, python3-venv]
    install_recommends: false
    cache_valid_time: 3600

- name: Find the commit to install # noqa: command-instead-of-module
  ansible.builtin.command:
    argv: [git, -C, "{{ stoker_checkout }}", rev-parse, --verify, "{{ stoker_revision }}^{commit}"]
  register: stoker_commit
  delegate_to: localhost
  become: false
  changed_when: false
  check_mode: false

- name: Find the commit that is installed
  ansible.builtin.command:
    argv: [cat, /opt/stoker/commit]
  register: stoker_installed
  changed_when: false
  failed_when: false
  check_mode: false

- name: Install Stoker
  ansible.builtin.include_tasks: release.yml
  when: stoker_installed.stdout != stoker_commit.stdout and not ansible_check_mode
