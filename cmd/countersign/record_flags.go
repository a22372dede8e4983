package main

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
)

// recordFlags select the record and the queue.
type recordFlags struct {
	server   natsclient.Server
	names    events.Names
	stateDir string
}

func (f *recordFlags) addNATSFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.server.URL, "nats-url", "", "external NATS server URLs, separated by commas")
	flags.StringVar(&f.server.User, "nats-user", "", "the NATS user")
	flags.StringVar(&f.server.Password, "nats-password", "",
		"the password of --nats-user; set NATS_PASSWORD instead to keep it out of the process list")
	flags.StringVar(&f.server.Token, "nats-token", "", "a NATS token")
	flags.StringVar(&f.server.CredsFile, "nats-creds", "", "a NATS credentials `file`")
	flags.StringVar(&f.server.NKeyFile, "nats-nkey", "", "a `file` with an nkey seed")
	flags.StringVar(&f.server.CAFile, "nats-ca", "", "a `file` with the NATS server's CA")
	flags.StringVar(&f.server.CertFile, "nats-cert", "", "a client certificate `file` for NATS")
	flags.StringVar(&f.server.KeyFile, "nats-key", "", "the key `file` for --nats-cert")
	flags.StringVar(&f.names.Prefix, "nats-prefix", "",
		"a prefix for streams and subjects, so that clusters can share a NATS account")
}

func (f *recordFlags) addFlags(flags *pflag.FlagSet) {
	f.addNATSFlags(flags)
	flags.StringVar(&f.stateDir, "state-dir", "",
		"state `directory` of the embedded record (default $XDG_STATE_HOME/countersign/CLUSTER)")
}

var validPrefix = regexp.MustCompile(`^[a-z0-9-]{0,32}$`)

func (f *recordFlags) validateFlags(flags *pflag.FlagSet) error {
	if f.stateDir != "" && f.server.URL != "" {
		switch hasDirectory := flags.Changed("state-dir"); {
		case hasDirectory == flags.Changed("nats-url"):
			return errors.New("--state-dir and --nats-url are mutually exclusive")
		case hasDirectory:
			f.server.URL = "" // a flag takes precedence over an environment variable
		}
	}
	if (f.server.CertFile == "") != (f.server.KeyFile == "") {
		return errors.New("--nats-cert and --nats-key must be set together")
	}
	if !validPrefix.MatchString(f.names.Prefix) {
		return fmt.Errorf("invalid --nats-prefix %q: expected at most 32 characters from a-z, 0-9 and -",
			f.names.Prefix)
	}
	return nil
}

func (f *recordFlags) newFinder(g *globalOptions) *installation.Finder {
	return &installation.Finder{
		Server: f.server, StateDir: f.stateDir, Kube: g.kube, Namespace: g.namespace, Names: f.names, Log: g.log,
	}
}

// newLazyRecord returns the record for a command that may not need it. The caller must close it.
func (f *recordFlags) newLazyRecord(cmd *cobra.Command, g *globalOptions) *installation.LazyRecord {
	return installation.NewLazyRecord(cmd.Context(), f.newFinder(g).Open, func(err error) { printWarning(cmd, err) })
}
