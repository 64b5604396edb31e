---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Brings a control plane back from an archive
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
