package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/countersign/countersign/cmd/internal/service"
)

func newWebhookCommand(g *globalOptions) *cobra.Command {
	s := newServiceFlags(g, service.Webhook)
	s.webhook.Enabled = true
	cmd := s.configureCommand(&cobra.Command{
		Use:   "webhook",
		Short: "Serve the admission webhook",
		Long: `Reject the creation or approval of a CSR that the rules would deny, by any user, and return a warning
on the approval of a CSR that the rules would hold. The webhook stores its certificate in a Secret and
registers itself. With --nats-url, it records the approving user.`,
		Example: `  countersign webhook --strict --nats-url nats://nats.example:4222
  countersign webhook --url https://192.0.2.7:9443`,
	})
	s.record.addNATSFlags(cmd.Flags())
	s.policy.addFlags(cmd.Flags(), "policy `file`, reloaded when it changes")
	s.webhook.addFlags(cmd.Flags())
	return cmd
}

type webhookFlags struct {
	service.WebhookConfig
	url string
}

func (w *webhookFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&w.url, "url", "", "register the webhook at this https://HOST:PORT instead of its Service")
	flags.StringVar(&w.Bind, "bind", "",
		"`host:port` that the webhook listens on (default: the port of --url, or :9443)")
	flags.BoolVar(&w.Strict, "strict", false,
		"also reject the approval of a CSR that the rules would hold, unless the approver has the override permission")
	flags.BoolVar(&w.FailClosed, "fail-closed", false,
		"make the API server reject CSRs and approvals while the webhook is unavailable")
	durationVar(flags, &w.RegisterAfter, "register-after", 0, "delay between serving and registering the webhook")
	durationVar(flags, &w.CertLifetime, "cert-lifetime", 90*24*time.Hour, "lifetime of the webhook's certificate")
}

func (w *webhookFlags) validateFlags(dryRun bool) error {
	switch {
	case !w.Enabled && (w.url != "" || w.Strict || w.FailClosed):
		return errors.New("--url, --strict and --fail-closed require --webhook")
	case !w.Enabled:
		return nil
	case dryRun:
		return errors.New("--webhook cannot be used with --dry-run because it modifies the cluster")
	}
	bind := ":9443"
	if w.url != "" {
		var err error
		if w.URL, err = url.Parse(w.url); err != nil || w.URL.Scheme != "https" || w.URL.Hostname() == "" ||
			strings.Trim(w.URL.Path, "/") != "" {
			return fmt.Errorf("--url must be https://HOST:PORT, got %q", w.url)
		}
		// Listen on all interfaces, unless --url has a loopback host.
		bind = ":" + cmp.Or(w.URL.Port(), "443")
		if w.URL.Hostname() == "localhost" ||
			net.ParseIP(w.URL.Hostname()).IsLoopback() {
			bind = net.JoinHostPort(w.URL.Hostname(), bind[1:])
		}
	}
	w.Bind = cmp.Or(w.Bind, bind)
	return errors.Join(validateRange("register-after", w.RegisterAfter, 0, time.Hour),
		validateRange("cert-lifetime", w.CertLifetime, 6*time.Second, 366*24*time.Hour))
}
