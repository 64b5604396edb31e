---
# The source of CHANGELOG.rst: edit it, and run `make docs`. The entries are reStructuredText.
ancestor: null
releases:
  2.0.0:
    release_date: "2026-12-31" # Not released yet. The format needs a date, so set the true one when you tag.
    changes:
      release_summary: >-
        This release backs a cluster up and restores it, adds and removes control-plane nodes, brings back lost files, and tries what a cluster must
        be able to do. It signs and deletes less on its own authority, so read the breaking changes first. Each says what to do when you upgrade.
      breaking_changes:
        - >-
          A client certificate on a worker or in the API is signed again only if you name it, unless it is the node's own, for the API or for
          kubespray's etcd. Run the rotation with ``--check``, read the subjects and groups in its plan, and add the ``cert_rotate_reissue`` list that
          it prints. For the repair's ``copies``, the list is ``cert_repair_reissue``.
        - >-
          A worker whose name has changed gets certificates under the new name only if ``cert_repair_rename`` names it. Add such a worker to that
          list.
        - >-
          A rotation that finds a CA's request from 1.3.0 stops once, and prints the commands that keep or remove its key. Run the one that you want,
          and start the rotation again.
        - >-
          A leaf whose life the issuer has cut short is refused. Raise Vault's ``max_lease_ttl``, or set ``kubetrust_leaf_days`` to accept that life.
        - >-
          Former encryption keys stay on the control-plane nodes after ``prune_backups``. `The page on encryption <docs/encryption.md#former-keys>`__
          has the command that destroys them.
        - >-
          The refresh of an OIDC ``id-token`` needs the package ``oauthlib``, and no longer ``kubernetes``. Install ``oauthlib`` 3.1 or later wherever
          a module uses such a kubeconfig.
        - >-
          Give the verifier's ClusterRole ``get`` on ``pods/log``, or its new check of old pods is ``unchecked``.
        - >-
          The preflight tries more, so it may fail a cluster that it passed before. The repair's ``all`` fails on an error of a webhook, a copy or a
          pod too, and a rotation fails if the hosts have an error after its last step. Run the preflight before your next repair or rotation, and fix
          what it finds. To let the preflight itself pass with a fault, add its code to ``cert_preflight_ignore``.
        - >-
          The locks of a run that was killed on another controller, or in another AWX job, last an hour and no longer a minute. To take them over at
          once, add the ``kubetrust_break_lock`` that the refusal prints.
        - >-
          While a rotation rests at ``switch``, or at ``trust`` under a company's root, the keys of the cluster's and etcd's CAs are named
          ``ca.key.kubetrust-signer``. Give that name to a script of yours that signs with ``ca.key``. To make a rotation of 1.3.0 safe for an
          upgrade, run it again.
        - >-
          The repair's ``all`` now makes ``admin.conf`` and a CA's key again on a node that alone lacks them. To keep them off that node, name the
          other actions.
        - >-
          Many messages are reworded. If a script matches their text, make it match the findings' codes.
        - >-
          ``kubeconfig_issue`` refuses a ``path`` that holds another cluster's credentials under the same names, or any credential but a certificate.
          It has the new result ``backup_file``. If it refuses your file, give the person's kubeconfig a ``path`` of its own.
      major_changes:
        - >-
          New: the roles ``cert_backup`` and ``cert_restore``, with the playbooks ``backup`` and ``restore``, and the codes ``archive_damaged`` and
          ``archive_unfit``. ``host_requirements`` also installs ``age``.
        - >-
          New: the role and playbook ``control_plane``, which removes and adds control-plane nodes, and the code ``not_ready_to_join``.
        - >-
          Every call to a host is a real task. A repair and a rotation work under a task timeout and with a ``when`` around the role, callbacks hear
          of each call, their lines come through a pipe at once, and Ctrl-C leaves no process.
        - >-
          New: the preflight tries each job through each API server, with the codes ``kubelet_unreachable``, ``apiservice_unavailable``,
          ``join_broken``, ``renewal_broken``, ``node_left_over`` and ``half_joined``, and the check ``jobs`` in its reports.
      minor_changes:
        - >-
          New: the repair's actions ``missing_files``, which is part of ``all``, ``serving_certificates`` and ``address``, and the code
          ``address_changed``.
        - >-
          The example install play adds control-plane nodes with the role, and never runs ``kubeadm init`` on a cluster that exists.
        - >-
          New: the roles publish their findings and the rotation's status with ``set_stats``.
        - >-
          New: the repair's action ``encryption_keys``, which is part of ``all``. It puts back a key that etcd needs.
        - >-
          A changed manifest, EncryptionConfiguration, kubeconfig or ``kubeadm-config`` keeps its comments and layout.
        - >-
          An issuer's answer may be PKCS#7 or several DER certificates, and may end in ``.cer``, ``.pem`` or ``.p7b``. A file of tasks may be relative
          to the working folder.
        - >-
          New: ``client_cert`` and ``client_key`` for a Vault issuer. It reads ``~/.vault-token``, ``VAULT_CAPATH`` and the ``BAO_`` variables,
          retries, follows a standby node's redirect, and does not send the verb ``LIST``.
        - >-
          New: the preflight reads every file in the kubelet's ``staticPodPath``, compares each component's process with its manifest, and follows
          paths as its container does, with the codes ``duplicate_manifest`` and ``unmounted_file``. A restart is confirmed only by a process with its
          manifest's flags.
        - >-
          New: the code ``stale_pod``, for pods that started with a former CA. A TLS Secret that cannot be loaded is ``unreadable``.
        - >-
          The CAs of OIDC providers, webhooks and egress proxies are checked for their dates. A cross-certificate that kubeadm drops during ``switch``
          is an ``incomplete_chain`` error, and an etcd server certificate without client use is a ``wrong_usage`` warning.
        - >-
          etcd's ``--listen-client-http-urls`` is followed. Where etcd cannot be read, its own error is shown. ``etcdctl member remove`` comes with
          the ID and flags.
        - >-
          New: ``cert_repair_forget_encryption_keys``, which lets ``prune_backups`` also delete former encryption keys.
        - >-
          The package has its changelog in ``changelogs/changelog.yaml``. Each module's documentation lists all that it requires, and each role's says
          when a variable was added.
        - >-
          New: the repair's action ``stale_pods``, which restarts the workloads whose pods may have started with a former CA.
        - >-
          New: the metric ``kubetrust_last_backup_seconds``, a host's ``last_backup`` in ``report.json``, and a Grafana dashboard.
        - >-
          The preflight ends in a verdict and the next expiry, and prints fewer lines. Faults with one cure give its command once. Unchecked items
          are named, and their findings have the new key ``check``. A rotation's blockers are printed one on each line.
        - >-
          The HTML report opens with the verdict, the next expiry, a row for each cluster and what to do. It sets commands as code, and prints whole.
        - >-
          The manual has a glossary, a page that leads from an error message to its command, and a fix for each finding code.
      security_fixes:
        - >-
          A kubelet gets a node's name and group, whatever its old certificate had. New: the code ``host_renamed``.
        - >-
          No printed fix widens anyone's rights. New: the repair's action ``bindings``, which makes kubeadm's two ClusterRoleBindings again.
        - >-
          A request for a new CA belongs to its ``cert_rotate_id``, and a request for a leaf lasts 90 days. Abandoned keys are removed from the hosts.
      bugfixes:
        - >-
          ``kubeadm upgrade`` and ``kubeadm certs renew`` are safe while a rotation rests.
        - >-
          The roles reach the right host when a connection variable uses ``inventory_hostname``. The preflight could read the wrong one for a
          control-plane node outside its batch.
        - >-
          An encryption key leaves a file only when etcd has just shown that nothing needs it. Every value in every etcd of the API server is looked
          at, whatever the file's rules name. A rollback is complete only when the Secrets are under the old key.
        - >-
          A file that names Secrets in two rules is rotated, and kubespray's key is replaced in one rotation.
        - >-
          ``prune_backups`` removes only the collection's own backups.
        - >-
          A rotation goes on if its old CA expires while it rests at ``switch``.
        - >-
          A step that changed nothing is not repeated, and a run that is far past its plan stops.
        - >-
          The command in a failure's line ``Next`` keeps the run's hosts, ``--limit`` and ``--check``. Where you must act first, it says so, and the
          command is in a new line, ``Then``.
        - >-
          A rotation reissues a copy of a certificate and its key that lies in several folders or files, in the files that a kubeconfig names, or in
          wrapped base64. A certificate from the old CA whose key is not found blocks ``retire``. After a restore of etcd, ``copies`` changes both
          halves of a webhook's pair, or neither.
        - >-
          OIDC providers that take the client's secret only once work.
        - >-
          Hosts that have the same fault with different fixes are each shown their own fix.
    objects:
      role:
        - name: cert_backup
          description: Write one encrypted archive of etcd and of the control plane's keys.
          namespace: null
        - name: cert_restore
          description: Bring a control plane back from an archive of cert_backup.
          namespace: null
        - name: control_plane
          description: Remove and add control-plane nodes.
          namespace: null
      playbook:
        - name: backup
          description: Back up each cluster.
          namespace: null
        - name: restore
          description: Restore a cluster from its archive.
          namespace: null
        - name: control_plane
          description: Remove and add control-plane nodes.
          namespace: null
  1.3.0:
    release_date: "2026-12-30"
    changes:
      release_summary: >-
        Issuers, encryption of Secrets, the audit, and the other holders of trust.
      major_changes:
        - >-
          New: ``kubetrust_issuer``, to rotate a cluster under a parent CA and to renew the leaves of an external CA, with the codes
          ``awaiting_signature`` and ``incomplete_chain``.
        - >-
          New: the authority ``encryption`` of ``cert_rotate``, ``cert_rotate_encryption_provider``, and the code ``encryption_key_missing``. The
          preflight reads which keys etcd's contents need, and warns of flags that an upgrade would drop.
      minor_changes:
        - >-
          A finding's fix is a command, with the play's own inventory.
        - >-
          New: the playbook ``kubetrust.pki.audit`` with its codes, the module ``kubeconfig_issue``, ``kubetrust_key_type``, ``kubetrust_leaf_days``,
          and the repair's actions ``permissions`` and ``prune_backups``. The preflight warns with ``key_exposed``.
        - >-
          New: the module ``cluster_objects_verify``, ``cert_preflight_search_paths``, ``cert_rotate_update_copies``, ``cert_rotate_ignore``, the
          repair's action ``copies``, and the code ``stale_copy``. The preflight now judges webhooks, Secrets, copies and rights, so it may find
          faults that it passed before.
        - >-
          A copy of an old authority now blocks ``retire``. With an outside ``--service-account-issuer``, a rotation stops after ``trust`` until
          ``cert_rotate_jwks_published`` is set. etcd's outside clients work until ``retire``.
        - >-
          A kubelet's ``--config-dir``, and etcd's ``--client-cert-file`` and ``--peer-client-cert-file``, are read.
        - >-
          New: an OIDC ``id-token`` that has expired is refreshed, and stored as kubectl does. Only that needs the ``kubernetes`` package.
        - >-
          New: the repair's actions ``extend_cas``, ``adopt`` and ``etcd_sans``, ``cert_rotate_absent``, ``cert_rotate_findings``, and the code
          ``retired_authority``.
        - >-
          A repair or rotation prints its plan, numbers its steps, and fails in one block with the next command. A host's failure message now only
          points there; its causes are in ``cert_repair_findings`` and ``cert_rotate_findings``.
        - >-
          Working workers now restart in waves, the first of one. For the former behaviour set ``cert_repair_serial`` or ``cert_rotate_serial`` to
          ``100%``.
        - >-
          ``renew`` also reissues a leaf that starts in the future, and ``endpoint`` leaves kube-proxy on a local proxy.
        - >-
          kubespray's ``etcd-events`` is checked, guarded and restarted. Your own restart tasks may now get ``etcd-events`` as
          ``cert_repair_component``.
      security_fixes:
        - >-
          A new private key is never readable by others or below RSA 2048, whatever the old one was. No leaf outlives a new CA.
      bugfixes:
        - >-
          Hard links, and kubespray's copies of etcd's files, are replaced with their originals. A static pod is restarted when a file that it names
          changes.
        - >-
          A rotation whose record is lost or damaged is finished from what the hosts hold.
        - >-
          A kubelet's serving certificate is judged for the address that the API server dials. A kubeconfig that is newer than its scheduler or
          controller-manager is always ``stale_process``. The count of ``unchecked`` includes checks that another fault prevented.
        - >-
          etcd's quorum is guarded while the API is down too. An undo that would bring a retired authority back is refused.
        - >-
          A process counts as a component's only in its static pod or unit, so another ``etcd`` on the host is left alone.
        - >-
          A new kubespray cluster no longer shows etcd as ``stale_process``, and ``cert_repair`` mends a master's ``admin.conf`` where there is no
          load balancer.
        - >-
          ``cert_rotate_restart_pods`` no longer evicts a Job's pod, or one with an ``emptyDir``.
    modules:
      - name: cluster_objects_verify
        description: Check the certificates and tokens that a cluster holds in its API.
        namespace: ""
      - name: kubeconfig_issue
        description: Give a person a short-lived kubeconfig of their own.
        namespace: ""
    objects:
      playbook:
        - name: audit
          description: Show who can get in, where each private key lies, and what is weak.
          namespace: null
  1.2.0:
    release_date: "2026-12-29"
    changes:
      release_summary: >-
        A faster preflight for large batches.
      minor_changes:
        - >-
          New: ``connect``, ``endpoint`` and ``backends`` in ``cluster_pki_info``, to read a host and try its kubeconfigs in one call.
        - >-
          The preflight's live checks take about half as long on a large batch, and every module starts sooner.
      bugfixes:
        - >-
          The preflight no longer misses a host's rejected credentials when the balancer sends it to a master that has a fault of its own.
  1.1.0:
    release_date: "2026-12-27"
    changes:
      release_summary: >-
        Rotation of CAs, and recovery from full expiry.
      major_changes:
        - >-
          New: ``cert_rotate``, ``host_requirements``, the playbooks ``repair``, ``rotate`` and ``approve_renewals``, ``kubetrust_cluster``, and JUnit
          and Prometheus reports.
      minor_changes:
        - >-
          The preflight judges every link of trust, running processes, etcd and the cluster's own objects, so it may find faults that it passed
          before. A host without the libraries is now an error.
        - >-
          ``cert_repair`` can restart components, recover a fully expired cluster, move the endpoint and undo. It no longer needs kubeadm, and does
          not restart etcd for etcd's own certificates.
        - >-
          ``cert_san_verify`` fails on a certificate that it cannot judge.
        - >-
          The ``kubernetes`` package is no longer needed.
    objects:
      role:
        - name: cert_rotate
          description: Replace a cluster's CAs and service-account key with no downtime.
          namespace: null
        - name: host_requirements
          description: Install what the modules need, from the distribution's packages.
          namespace: null
      playbook:
        - name: approve_renewals
          description: Approve the CSRs with which registered nodes renew their certificates.
          namespace: null
        - name: host_requirements
          description: Install what the modules need.
          namespace: null
        - name: repair
          description: Repair what the preflight finds.
          namespace: null
        - name: rotate
          description: Replace a cluster's CAs and service-account key.
          namespace: null
  1.0.0:
    release_date: "2026-12-27"
    changes:
      release_summary: >-
        The first release.
