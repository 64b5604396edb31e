---
__cert_preflight_settings:
  warn_days: "{{ cert_preflight_warn_days }}"
  fail_on: "{{ cert_preflight_fail_on }}"
  ignore: "{{ cert_preflight_ignore }}"
  report_dir: "{{ cert_preflight_report_dir | default(__cert_preflight_usual_report_dir | default(''), true) }}"
__cert_preflight_membership:
  cluster: "{{ kubetrust_cluster | default('') }}"
  key_type: "{{ kubetrust_key_type | default('') }}"
  leaf_days: "{{ kubetrust_leaf_days | default('') | string }}"
  endpoint: "{{ cert_preflight_endpoint }}"
  control_plane: "{{ cert_preflight_control_plane }}"
  extra_names: "{{ cert_preflight_extra_names }}"
# In a batch of up to 20 hosts, the control plane is never read ahead.
__cert_preflight_needs_no_delegation: >-
  {{ __cert_preflight_is_our_playbook is defined and ansible_play_batch | length == groups['all'] | length and ansible_play_batch | length <= 20 }}
__cert_preflight_ending: "{{ 'failure' if __cert_preflight_result.failures and __cert_preflight_only_finds is not defined else 'verdict' }}"
# No route to the API is known until batch.yml registers one under this name.
__cert_preflight_expected: {cluster: null, endpoint: "", backends: []}
__cert_preflight_route: "{{ __cert_preflight_survey.routes[__cert_preflight_survey.route_of.get(inventory_hostname, 0)] }}"
__cert_preflight_must_connect: >-
  {{ __cert_preflight_info.is_live | default(false) and (__cert_preflight_info.attempts is not defined or not __cert_preflight_survey.is_as_expected) }}
__cert_preflight_kubeconfigs:
  paths: "{{ __cert_preflight_info.kubeconfigs_in_use }}"
  endpoint: "{{ __cert_preflight_route.endpoint }}"
  backends: "{{ __cert_preflight_route.backends }}"
  ca_cert: "{{ cert_preflight_ca_cert | default(__cert_preflight_info.cluster_ca) }}"
  proxy_environment: component
