---
# A git checkout on the machine that runs Ansible, and the commit of it to install.
stoker_checkout: "{{ playbook_dir }}/../.."
stoker_revision: HEAD
