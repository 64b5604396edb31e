---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Approves a batch of nodes' CSRs and waits until each is truly Ready
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
