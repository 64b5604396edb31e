---
__cert_preflight_settings:
  endpoint: "{{ cert_preflight_endpoint }}"
  control_plane: "{{ cert_preflight_control_plane }}"
  extra_names: "{{ cert_preflight_extra_names }}"
  fail_on: "{{ cert_preflight_fail_on }}"
  ignore: "{{ cert_preflight_ignore }}"
  report_dir: "{{ cert_preflight_report_dir | default(__cert_preflight_usual_report_dir | default(''), true) }}"
