package main

import (
	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/service"
)

func newWorkerCommand(g *globalOptions) *cobra.Command {
	s := newServiceFlags(g, service.Worker)
	cmd := s.configureCommand(&cobra.Command{
		Use:   "worker",
		Short: "Decide CSRs and verify nodes, using an external NATS server",
		Long: "Decide the CSRs in the work queue, record each outcome, and verify each node. Multiple replicas " +
			"share the queue.",
		Example: "  countersign worker --nats-url nats://nats.example:4222",
	})
	s.record.addNATSFlags(cmd.Flags())
	s.addWorkerFlags(cmd)
	return cmd
}
