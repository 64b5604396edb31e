---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Writes an encrypted archive of etcd and of the control plane's keys
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
