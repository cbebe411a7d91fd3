---
- name: Add NVIDIA's repository and its key
  ansible.builtin.apt:
    deb: "{{ stoker_nvidia_repository }}/cuda-keyring_1.1-1_all.deb"
  register: stoker_keyring

- name: Install the running kernel's headers, the driver and the toolkit
  ansible.builtin.apt:
    name: "{{ ['linux-headers-' ~ ansible_facts.kernel] + stoker_nvidia_packages }}"
    update_cache: "{{ stoker_keyring is changed }}"

- name: See whether the driver works
  ansible.builtin.command:
    argv: [nvidia-smi, --list-gpus]
  register: stoker_driver
  changed_when: false
  failed_when: false

- name: Reboot into the new driver
  ansible.builtin.reboot:
  when: stoker_driver.rc | default(0) != 0 and stoker_nvidia_reboot | bool

- name: Say that the driver waits for a reboot
  ansible.builtin.debug:
    msg: The GPUs of {{ inventory_hostname }} cannot be used until it is rebooted.
  when: stoker_driver.rc | default(0) != 0 and not stoker_nvidia_reboot | bool

# The toolkit does this at each boot, from its release 1.18.
- name: Describe the GPUs to containers
  ansible.builtin.command:
    argv: [nvidia-ctk, cdi, generate, --output=/var/run/cdi/nvidia.yaml]
    creates: /var/run/cdi/nvidia.yaml
  when: stoker_driver.rc | default(0) == 0 and 'nvidia-container-toolkit' in stoker_nvidia_packages
