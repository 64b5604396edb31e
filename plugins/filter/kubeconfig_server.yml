---
DOCUMENTATION:
  name: kubeconfig_server
  short_description: Get the server of a kubeconfig's current context
  version_added: 1.0.0
  author: kubetrust.pki maintainers (@kubetrust)
  description: Reads the kubeconfig as kubectl does.
  positional: context
  options:
    _input:
      description: The kubeconfig, as YAML or JSON text or already parsed.
      type: raw
      required: true
    context:
      description: The context to use in place of the current one.
      type: str

EXAMPLES: |
  - name: Show which server the kubeconfig uses
    ansible.builtin.debug:
      msg: "{{ kubeconfig | kubetrust.pki.kubeconfig_server }}"

RETURN:
  _value:
    description: The server's URL, as written.
    type: str
