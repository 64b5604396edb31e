---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Checks the whole cluster's trust, changes nothing, and says what to fix
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
