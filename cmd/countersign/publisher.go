package main

import (
	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/service"
)

func newPublisherCommand(g *globalOptions) *cobra.Command {
	s := newServiceFlags(g, service.Publisher)
	cmd := s.configureCommand(&cobra.Command{
		Use:   "publisher",
		Short: "Publish CSR and Node changes to an external NATS server",
		Long: "Publish CSR and Node changes to the work queue. Multiple replicas can run: each change is " +
			"stored once.",
		Example: "  countersign publisher --nats-url nats://nats.example:4222",
	})
	s.record.addNATSFlags(cmd.Flags())
	s.addPublisherFlags(cmd)
	return cmd
}
