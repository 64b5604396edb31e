---
cert_backup_keep: all
cert_backup_control_plane: []
