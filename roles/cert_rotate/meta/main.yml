---
galaxy_info:
  author: kubetrust.pki maintainers
  description: Replaces a cluster's CAs and service-account key with no downtime
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
