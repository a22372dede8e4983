# Generated from deploy/monitoring by make generate.
groups:
- name: countersign
  rules:
  - alert: CountersignRecordUnwritable
    expr: countersign_record_writable == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The record can't be written, so this replica approves nothing. Its /readyz says why.
  - alert: CountersignRecordNearlyFull
    expr: countersign_record_bytes / (countersign_record_limit_bytes > 0) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The record is over 80% of its limit. Raise that limit before approvals stop.
  - alert: CountersignRecordGap
    expr: countersign_record_gaps > (countersign_record_gaps offset 1d or countersign_record_gaps * 0)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The record has lost outcomes that no other replica has. See countersign audit --type gap.
  - alert: CountersignPeerUnreachable
    expr: countersign_peer_up == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: This replica can't copy the record from node {{ $labels.node }} at {{ $labels.address }}.
  - alert: CountersignBacklogGrowing
    expr: max by (queue) (countersign_backlog_messages) > 100 and max by (queue) (deriv(countersign_backlog_messages[10m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Work comes faster than the workers take it.
  - alert: CountersignRequestHeld
    expr: max(countersign_longest_wait_seconds) > 1800
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A node or cluster has waited over 30 minutes for a certificate. countersign status says why.
  - alert: CountersignChecksFailing
    expr: sum(increase(countersign_failures_total{reason="NotAnswering"}[30m])) > 0
    labels: {severity: warning}
    annotations:
      summary: A node got its certificate and did not answer. See countersign audit --type failed.
  - alert: CountersignApprovedNotIssued
    expr: sum(increase(countersign_failures_total{reason=~"NeverIssued|SignerFailed"}[30m])) > 0
    labels: {severity: critical}
    annotations:
      summary: An approved request was not signed. Check kube-controller-manager's signer.
  - alert: CountersignPolicyBad
    expr: countersign_policy_ok == 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: The policy file is bad. An older policy is in force, and a restart would fail.
  - alert: CountersignCannotApprove
    expr: countersign_can_approve == 0
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: This replica can't approve, because it has lost a permission, its token or the API server. Its /readyz says which.
  - alert: CountersignAbsent
    expr: absent(countersign_can_approve)
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: No worker reports, so nothing may be approving.
  - alert: CountersignPublishingFails
    expr: countersign_publishing == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: This publisher can't watch the cluster or write to NATS.
  - alert: CountersignHoldOverruled
    expr: sum(increase(countersign_overruled_total[30m])) > 0
    labels: {severity: critical}
    annotations:
      summary: Someone else approved a request that Countersign held. See countersign audit --type approved.
  - alert: CountersignWebhookUnregistered
    expr: countersign_webhook_registered == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The API server does not call the webhook, so other approvers are not checked.
  - alert: CountersignWebhookCertificateExpired
    expr: countersign_webhook_certificate_expiry_timestamp_seconds < time()
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The webhook has no valid certificate, so the API server can't call it.
  - alert: CountersignPostingFails
    expr: countersign_posting == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Outcomes are not reaching the HTTP sink. They wait in the record.
  - alert: CountersignCertificateUnrecorded
    expr: max by (problem) (countersign_certificate_problems{problem="Unrecorded"}) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A kubelet serves a certificate that the cluster signed and the record lacks. See countersign certs --problem Unrecorded.
  - alert: CountersignCertificateExpired
    expr: max by (problem) (countersign_certificate_problems{problem="Expired"}) > 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: A current certificate has expired. See countersign certs --problem Expired.
  - alert: CountersignRenewalOverdue
    expr: max by (problem) (countersign_certificate_problems{problem="RenewalOverdue"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A certificate should have been renewed by now. See countersign certs --problem RenewalOverdue.
  - alert: CountersignWrongNode
    expr: max by (problem) (countersign_certificate_problems{problem="WrongNode"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A Node's address answers as another node. See countersign certs --problem WrongNode.
  - alert: CountersignKubeletHasNoCertificate
    expr: max by (problem) (countersign_certificate_problems{problem="NoCertificate"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A kubelet has no serving certificate, so kubectl logs fails there. See countersign certs --problem NoCertificate.
  - alert: CountersignKubeletSelfSigned
    expr: max by (problem) (countersign_certificate_problems{problem="SelfSigned"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A kubelet signs its own certificate, which metrics-server refuses. See countersign certs --problem SelfSigned.
  - alert: CountersignKubeletOtherIssuer
    expr: max by (problem) (countersign_certificate_problems{problem="OtherIssuer"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A kubelet serves a certificate that the kubelets' CA did not sign. See countersign certs --problem OtherIssuer.
  - alert: CountersignKubeletUnreachable
    expr: max by (problem) (countersign_certificate_problems{problem="Unreachable"}) > 0
    for: 120m
    labels: {severity: info}
    annotations:
      summary: Countersign can't reach a kubelet. See countersign certs --problem Unreachable.
  - alert: CountersignNodeGone
    expr: >-
      max by (problem) (countersign_certificate_problems{problem="NodeGone"}) >
      (max by (problem) (countersign_certificate_problems{problem="NodeGone"} offset 1d) or
      0 * max by (problem) (countersign_certificate_problems{problem="NodeGone"}))
    for: 30m
    labels: {severity: info}
    annotations:
      summary: More valid certificates than a day ago belong to Nodes that are gone. See countersign certs --problem NodeGone.
  - alert: CountersignCertificateExpiresSoon
    expr: min by (kind) (countersign_certificate_earliest_expiry_timestamp_seconds) - time() < 3600
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A {{ $labels.kind }} certificate expires within an hour. See countersign certs --expiring 1h.
  - alert: CountersignSignerNotAllowed
    expr: countersign_signer_allowed{signer=~".*kubelet.*"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Countersign may not approve for {{ $labels.signer }}, so those requests stay pending.
