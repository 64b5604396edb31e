---
cert_restore_etcd: false
cert_restore_reissue: []
cert_restore_endpoint: ""
cert_restore_control_plane: []
cert_restore_wait_timeout: 120
