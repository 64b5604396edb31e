---
argument_specs:
  main:
    short_description: Install what the modules need, from the distribution's packages
    version_added: 1.1.0
    description:
      - Installs Python if there is none, and C(cryptography) and PyYAML for the host's interpreter, on the Debian, Red Hat and SUSE families.
      - It also installs C(age), for backups. A host whose distribution has no such package is told so, and does not fail.
      - Include it with C(become). It leaves a host that has them alone, and fails one whose interpreter still cannot import them.
    author: kubetrust.pki maintainers
    options: {}
