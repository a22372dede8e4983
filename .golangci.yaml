version: "2"
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - errorlint
  - gosec
  - lll
  - misspell
  - nilerr
  - nolintlint
  - revive
  - unconvert
  - unparam
  - zerologlint
  settings:
    lll: {line-length: 120, tab-width: 4}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gosec:
      # Integer conversions of bounded sizes, and user-supplied file paths, commands and URLs.
      excludes: [G115, G204, G304, G702, G703, G704]
    depguard:
      rules:
        events-imports-no-project-package:
          files: ["**/events/*.go", "!$test"]
          deny: [{pkg: github.com/countersign/countersign, desc: the message types import no project package}]
        events-imports-no-role-or-chart:
          files: ["**/events/**", "!$test"]
          deny:
          - {pkg: github.com/countersign/countersign/worker, desc: shared packages import neither role}
          - {pkg: github.com/countersign/countersign/publisher, desc: shared packages import neither role}
          - {pkg: github.com/countersign/countersign/deploy, desc: the chart's names belong to the commands}
        storage-imports-no-embedded-server-or-kube-client:
          files:
          - "**/events/queue/**"
          - "**/events/natsclient/**"
          - "**/events/record/**"
          - "!**/events/record/replication/**"
          - "!**/events/record/migration/**"
          - "!$test"
          deny:
          - {pkg: github.com/countersign/countersign/events/embedded, desc: a client works with any server}
          - {pkg: github.com/countersign/countersign/events/kube, desc: storage is independent of the API server}
        replication-and-migration-import-no-kube-client:
          files: ["**/events/record/replication/**", "**/events/record/migration/**", "!$test"]
          deny: [{pkg: github.com/countersign/countersign/events/kube, desc: storage is independent of the API server}]
        publisher:
          files: ["**/publisher/**"]
          deny:
          - {pkg: github.com/countersign/countersign/worker, desc: publishers and workers communicate only through the queue}
          - {pkg: github.com/countersign/countersign/deploy, desc: the chart's names belong to the commands}
        worker:
          files: ["**/worker/**"]
          deny:
          - {pkg: github.com/countersign/countersign/publisher, desc: publishers and workers communicate only through the queue}
          - {pkg: github.com/countersign/countersign/deploy, desc: the chart's names belong to the commands}
        the-decision-is-pure:
          files: ["**/worker/policy/*.go", "!$test"]
          deny:
          - {pkg: os, desc: the decision does no I/O}
          - {pkg: net$, desc: the decision does no I/O}
          - {pkg: net/http, desc: the decision does no I/O}
          - {pkg: context, desc: the decision does no I/O}
          - {pkg: k8s.io/client-go, desc: the decision does no I/O}
          - {pkg: github.com/countersign/countersign/events/, desc: the decision does no I/O}
        product-imports-no-test-code:
          files: ["!$test", "!**/test/**"]
          deny: [{pkg: github.com/countersign/countersign/test, desc: test code stays out of the binary}]
  exclusions:
    rules:
    # Tests use seeded random number generators and temporary credentials.
    - {path: '(^test/|_test\.go$)', linters: [gosec], text: 'G(101|107|404)'}
    # A struct tag cannot be wrapped.
    - {linters: [lll], source: 'jsonschema:"'}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
