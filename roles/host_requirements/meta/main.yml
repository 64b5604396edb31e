---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Installs what the modules need, from the distribution's packages
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
