---
DOCUMENTATION:
  name: _packages_for
  short_description: Private to the roles
  author: kubetrust.pki maintainers (@kubetrust)
  description: It may change in any release.
