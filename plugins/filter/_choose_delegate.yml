---
DOCUMENTATION:
  name: _choose_delegate
  short_description: Private to the roles
  author: kubetrust.pki maintainers (@kubetrust)
  description: It may change in any release.
