package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// groupFlagsInHelp makes the help of root and its subcommands list the --nats-* flags in a separate section.
//
// It does not set a usage template: text/template would prevent the linker from removing unused methods.
func groupFlagsInHelp(root *cobra.Command) {
	printDefaultUsage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		_, natsFlags := splitFlags(cmd)
		natsFlags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
		err := printDefaultUsage(cmd)
		natsFlags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
		if natsFlags.HasAvailableFlags() {
			cmd.Print("\nExternal NATS flags:\n", natsFlags.FlagUsages())
		}
		return err
	})
}

// splitFlags returns cmd's own visible flags in two sets, of which the second has the --nats-* flags.
func splitFlags(cmd *cobra.Command) (generalFlags, natsFlags *pflag.FlagSet) {
	generalFlags = pflag.NewFlagSet("general", pflag.ContinueOnError)
	natsFlags = pflag.NewFlagSet("nats", pflag.ContinueOnError)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		switch {
		case flag.Hidden:
		case strings.HasPrefix(flag.Name, "nats-"):
			natsFlags.AddFlag(flag)
		default:
			generalFlags.AddFlag(flag)
		}
	})
	return generalFlags, natsFlags
}
