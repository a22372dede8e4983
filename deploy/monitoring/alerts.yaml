# Aggregations use `without`, which retains the labels that identify a cluster. docs/alerts.md has the runbooks.
groups:
- name: countersign
  rules:
  - alert: CountersignAbsent
    expr: |-
      max without (instance, pod, container) (max_over_time(countersign_can_approve[1d]))
      unless on (cluster) countersign_can_approve
      or absent_over_time(countersign_can_approve[1d])
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: No Countersign worker is scraped, so CSRs may not be approved.
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignabsent
  - alert: CountersignCannotApprove
    expr: |-
      label_replace(countersign_can_approve == 0, "cause", "APIServer", "", "")
      or label_replace(countersign_record_writable == 0, "cause", "Record", "", "")
      or label_replace(countersign_publishing == 0, "cause", "Publisher", "", "")
    for: 3m
    labels:
      severity: critical
    annotations:
      summary: '{{ or $labels.pod $labels.instance }} cannot approve CSRs ({{ $labels.cause }}). Its /readyz has the error.'
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncannotapprove
  - alert: CountersignApprovedNotIssued
    expr: |-
      sum without (instance, pod, container) (
        increase(countersign_failures_total{reason=~"NeverIssued|SignerFailed|BadCertificate"}[30m])
      ) > 0
    labels:
      severity: critical
    annotations:
      summary: An approved CSR got no certificate ({{ $labels.reason }}). Run countersign status.
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignapprovednotissued
  - alert: CountersignHoldOverruled
    expr: sum without (instance, pod, container) (increase(countersign_overruled_total[30m])) > 0
    labels:
      severity: critical
    annotations:
      summary: Another approver approved a held CSR. Run countersign audit --type approved --since 1h.
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignholdoverruled
  - alert: CountersignRequestHeld
    expr: max without (instance, pod, container) (countersign_holder_wait_seconds) > 1800
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.holder }} has waited over 30 minutes for a certificate. Run countersign status.'
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrequestheld
  - alert: CountersignCertificateProblem
    expr: max without (instance, pod, container) (countersign_certificate_problems{problem!~"NodeGone|Unreachable|Overruled"}) > 0
    for: 15m
    labels:
      severity: '{{ if match "^(Unrecorded|NodeGoneInUse|UntrustedIssuer|Expired)$" $labels.problem }}critical{{ else }}warning{{ end }}'
    annotations:
      summary: 'Certificates with the problem {{ $labels.problem }}: {{ $value }}. Run countersign certs --problem {{ $labels.problem }}.'
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersigncertificateproblem
  - alert: CountersignRecordAtRisk
    expr: |-
      label_replace(countersign_record_bytes / (countersign_record_limit_bytes > 0) > 0.8, "cause", "NearlyFull", "", "")
      or label_replace(countersign_peer_up == 0, "cause", "PeerUnreachable", "", "")
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ or $labels.pod $labels.instance }} {{ if eq $labels.cause "NearlyFull" }}has used over 80% of the record''s size limit{{ else }}cannot replicate the record from {{ $labels.node }} at {{ $labels.address }}{{ end }}.'
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrecordatrisk
  - alert: CountersignRecordGap
    expr: |-
      max without (instance, pod, container) (countersign_record_gaps) > (
        max without (instance, pod, container) (countersign_record_gaps offset 1d)
        or max without (instance, pod, container) (countersign_record_gaps) * 0
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: The record has lost outcomes that no replica has. Run countersign audit --type gap.
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignrecordgap
  - alert: CountersignPolicyBad
    expr: min without (instance, pod, container) (countersign_policy_ok) == 0
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: The policy file is invalid, so the previous policy is active and a restart would fail. Run countersign check.
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignpolicybad
  - alert: CountersignWebhookDown
    expr: |-
      label_replace(countersign_webhook_registered == 0, "cause", "Unregistered", "", "")
      or label_replace(countersign_webhook_certificate_expiry_timestamp_seconds < time(), "cause", "CertificateExpired", "", "")
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: The API server cannot call the webhook in {{ or $labels.pod $labels.instance }} ({{ $labels.cause }}).
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignwebhookdown
  - alert: CountersignPostingFails
    expr: |-
      max without (instance, pod, container) (max_over_time(countersign_posting[1d]))
      unless on (cluster) countersign_posting == 1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Outcomes are not reaching the HTTP sink. They remain in the record.
      runbook_url: https://github.com/countersign/countersign/blob/main/docs/alerts.md#countersignpostingfails
