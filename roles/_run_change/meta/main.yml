---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Private to the roles that change a cluster
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
