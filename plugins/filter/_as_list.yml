---
DOCUMENTATION:
  name: _as_list
  short_description: Private to the roles
  version_added: 1.0.0
  author: kubetrust.pki maintainers (@kubetrust)
  description: This filter may change in any release.
