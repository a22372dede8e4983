package main

import (
	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/service"
)

func newRunCommand(g *globalOptions) *cobra.Command {
	s := newServiceFlags(g, service.AllInOne)
	cmd := s.configureCommand(&cobra.Command{
		Use:   "run",
		Short: "Run the publisher and the worker in one process",
		Long: `Run a publisher and a worker in one process, with an embedded NATS server. The record is stored in the
state directory. No network port is opened unless a flag specifies one.`,
		Example: `  countersign run
  countersign run --dry-run --listen 127.0.0.1:9464`,
	})
	s.record.addFlags(cmd.Flags())
	s.addPublisherFlags(cmd)
	s.addWorkerFlags(cmd)
	cmd.Flags().StringVar(&s.config.Audit.Address, "audit-listen", "",
		"`host:port` on which the auditor user can read the embedded record")
	cmd.Flags().StringVar(&s.config.Audit.Password, "audit-password", "",
		"password for --audit-listen (default: from Secret countersign-audit, which is created if missing)")
	cmd.Flags().StringVar(&s.config.Audit.CertFile, "audit-cert", "",
		"certificate `file` for --audit-listen (default for non-loopback addresses: from Secret countersign-peers)")
	cmd.Flags().StringVar(&s.config.Audit.KeyFile, "audit-key", "", "private key `file` for --audit-cert")
	cmd.Flags().BoolVar(&s.config.Audit.Share, "share-record", false,
		"replicate the record from the installation's other pods through their --audit-listen port")
	cmd.Flags().BoolVar(&s.config.Storage.EraseExpired, "erase-expired", false,
		"allow a --retention value that immediately deletes existing outcomes")
	cmd.Flags().BoolVar(&s.webhook.Enabled, "webhook", false, "also serve the admission webhook")
	s.webhook.addFlags(cmd.Flags())
	return cmd
}
