---
- name: Install from an archive of the commit
  block:
    - name: Make a file for the archive
      ansible.builtin.tempfile:
        suffix: .tar.gz
      register: stoker_archive
      delegate_to: localhost
      become: false

    - name: Archive the commit # noqa: command-instead-of-module
      ansible.builtin.command:
        argv: [git, -C, "{{ stoker_checkout }}", archive, "--output={{ stoker_archive.path }}", "{{ stoker_commit.stdout }}"]
      delegate_to: localhost
      become: false
      changed_when: true

    - name: Make a folder to unpack it in
      ansible.builtin.tempfile:
        state: directory
      register: stoker_unpacked

    - name: Unpack it
      ansible.builtin.unarchive:
        src: "{{ stoker_archive.path }}"
        dest: "{{ stoker_unpacked.path }}"

    - name: Install the programs and the units, and restart the daemons that run
      ansible.builtin.command:
        argv: ["{{ stoker_unpacked.path }}/deploy/install"]
      changed_when: true

    - name: Note the commit
      ansible.builtin.copy:
        content: "{{ stoker_commit.stdout }}\n"
        dest: /opt/stoker/commit
        mode: "0644"
  always:
    - name: Remove the archive
      ansible.builtin.file:
        path: "{{ stoker_archive.path }}"
        state: absent
      delegate_to: localhost
      become: false
      when: stoker_archive.path is defined

    - name: Remove the unpacked copy
      ansible.builtin.file:
        path: "{{ stoker_unpacked.path }}"
        state: absent
      when: stoker_unpacked.path is defined
