---
- name: Find the shared endpoint and each API server's address # noqa: run-once[task]
  kubetrust.pki._preflight:
    step: survey
    judges_objects: "{{ __cert_preflight_only_finds is not defined }}"
    audit: "{{ cert_preflight_audit }}"
  run_once: true
  register: __cert_preflight_survey

- name: Try each way to the API and to etcd, and judge what the API holds
  kubetrust.pki._try_connections:
    kubeconfigs: "{{ __cert_preflight_kubeconfigs if __cert_preflight_must_connect | bool else omit }}"
    handshakes: "{{ __cert_preflight_survey.handshakes[inventory_hostname] | default(omit) }}"
    objects: "{{ __cert_preflight_survey.objects[inventory_hostname] | default(omit) }}"
    request_timeout: "{{ cert_preflight_request_timeout }}"
  when: __cert_preflight_must_connect | bool or inventory_hostname in __cert_preflight_survey.asked_in_batch
  failed_when: false
  register: __cert_preflight_tried
