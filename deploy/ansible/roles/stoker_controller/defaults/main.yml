---
# The cluster's stoker.toml, on the machine that runs Ansible. It is a template. Without one, nodes offer all they have.
stoker_config_file: stoker.toml.j2
# How nodes reach the controller, if there is no such file.
stoker_host: "{{ ansible_host | default(inventory_hostname) }}"
