"""A cluster made as users make theirs: by kubeadm init and join, on hosts with systemd and sshd. It needs root."""
