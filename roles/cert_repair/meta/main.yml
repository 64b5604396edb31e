---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Repairs what the preflight finds, one control-plane host at a time
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
