// Command countersign decides Kubernetes certificate signing requests, checks that each node then works, and keeps a
// record of every decision.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no CA bundle to verify --post endpoints

	// Registers the oidc auth provider, which some kubeconfigs use.
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"

	"github.com/countersign/countersign/events"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal starts a graceful shutdown and restores the default handler, so a second signal kills the
	// process.
	context.AfterFunc(ctx, stop)
	os.Exit(executeCommand(ctx, os.Args, os.Stdin, os.Stdout, os.Stderr))
}

// errNegativeResult causes exit status 1 without an error message. The command has already printed its negative result.
var errNegativeResult = errors.New("negative result")

// executeCommand runs args and returns the exit status: 0 for success, 1 for a negative result, and 2 for an error or
// an unknown result.
func executeCommand(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand(args[0])
	if strings.TrimSuffix(filepath.Base(args[0]), ".exe") == kubectlCompleter {
		args = slices.Insert(args, 1, cobra.ShellCompRequestCmd)
	}
	root.SetArgs(args[1:])
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNegativeResult):
		return 1
	}
	for line := range strings.Lines(err.Error()) {
		line = strings.TrimSpace(line)
		if line != "" {
			fmt.Fprintln(stderr, "countersign:", events.QuoteUnprintable(line))
		}
	}
	return 2
}

// toCommandError returns err if it is not nil. Otherwise it returns nil if ok is true, and otherwise
// errNegativeResult.
func toCommandError(ok bool, err error) error {
	if err == nil && !ok {
		return errNegativeResult
	}
	return err
}
