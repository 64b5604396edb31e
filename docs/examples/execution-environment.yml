---
# ansible-builder build --file docs/examples/execution-environment.yml, with the built collection beside this file.
version: 3
images:
  base_image: {name: "fedora:42"}
dependencies:
  ansible_core: {package_pip: ansible-core}
  ansible_runner: {package_pip: ansible-runner}
  system: [openssh-clients]
  galaxy:
    collections: [{name: collections/kubetrust-pki-2.0.0.tar.gz, type: file}]
additional_build_files:
  - {src: kubetrust-pki-2.0.0.tar.gz, dest: collections}
additional_build_steps:
  prepend_galaxy: [COPY _build/collections /build/collections]
