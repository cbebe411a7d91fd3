---
# Copy this, then: ansible-playbook -i inventory.yml site.yml
# Each role's defaults/main.yml describes its variables.
all:
  vars:
    stoker_nfs_folders: [/shared]
  children:
    stoker_controller:
      hosts:
        head.lab.example:
          stoker_config_file: "{{ playbook_dir }}/../stoker.toml"
    stoker_nfs:
      hosts:
        files.lab.example:
          stoker_nfs_clients: [192.0.2.0/24]
    stoker_nodes:
      hosts:
        head.lab.example:
          stoker_node_trusted: true
        gpu[01:04].lab.example:
          stoker_nvidia: true
