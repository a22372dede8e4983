package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/countersign/countersign/events"
)

// enumValue is a pflag.Value that accepts one of a fixed set of strings.
type enumValue[T ~string] struct {
	value   *T
	allowed []string
}

func (c enumValue[T]) String() string { return string(*c.value) }
func (c enumValue[T]) Type() string   { return strings.Join(c.allowed, "|") }

func (c enumValue[T]) Set(text string) error {
	text = strings.ToLower(text)
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("must be one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = T(text)
	return nil
}

// enumVar defines an enum flag with shell completion. The default is the first allowed value.
func enumVar[T ~string](
	cmd *cobra.Command, flags *pflag.FlagSet, value *T, name, shorthand, usage string, allowed ...string,
) {
	*value = T(allowed[0])
	flags.VarP(enumValue[T]{value, allowed}, name, shorthand, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
}

// durationValue is a pflag.Value for a duration that also accepts the unit "d" (days).
type durationValue time.Duration

func (d *durationValue) Type() string { return "duration" }

func (d *durationValue) String() string {
	const day = 24 * time.Hour
	switch value := time.Duration(*d); {
	case value == 0:
		return "0"
	case value%day == 0:
		return fmt.Sprint(int(value/day), "d")
	default:
		return value.String()
	}
}

func (d *durationValue) Set(text string) error {
	value, err := events.ParseDuration(text)
	if err != nil {
		return errors.New("expected a duration such as 90s, 12h or 30d")
	}
	*d = durationValue(value)
	return nil
}

func durationVar(flags *pflag.FlagSet, value *time.Duration, name string, defaultValue time.Duration, usage string) {
	*value = defaultValue
	flags.Var((*durationValue)(value), name, usage)
}

// validateRange returns an error that names flag, the bounds and value if value is outside [minValue, maxValue].
func validateRange[T cmp.Ordered](flag string, value, minValue, maxValue T) error {
	if value < minValue || value > maxValue {
		return fmt.Errorf("--%s must be from %v to %v, got %v", flag, minValue, maxValue, value)
	}
	return nil
}

// timeoutFlag is the value of the --timeout flag.
type timeoutFlag time.Duration

func (t *timeoutFlag) addFlag(cmd *cobra.Command, defaultValue time.Duration, usage string) {
	durationVar(cmd.Flags(), (*time.Duration)(t), "timeout", defaultValue, usage)
}

func (t *timeoutFlag) validateValue() error {
	return validateRange("timeout", time.Duration(*t), time.Millisecond, 24*time.Hour)
}

func (t *timeoutFlag) applyTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := time.Duration(*t)
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s (--timeout)", timeout))
}

// withTimeout adds a --timeout flag to cmd, and applies it to the context of cmd.RunE.
func withTimeout(cmd *cobra.Command, defaultValue time.Duration) *cobra.Command {
	var timeout timeoutFlag
	run := cmd.RunE
	timeout.addFlag(cmd, defaultValue, "maximum time to wait for the command to complete")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := timeout.validateValue(); err != nil {
			return err
		}
		ctx, cancel := timeout.applyTimeout(cmd.Context())
		defer cancel()
		cmd.SetContext(ctx)
		return run(cmd, args)
	}
	return cmd
}

func toEnvName(flag string) string { return strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) }

// isFlagSet reports whether the named flag is set on the command line or by its COUNTERSIGN_* environment variable.
func isFlagSet(flags *pflag.FlagSet, name string) bool {
	return flags.Changed(name) || os.Getenv("COUNTERSIGN_"+toEnvName(name)) != ""
}

// setFlagsFromEnv sets each flag that is not on the command line from its COUNTERSIGN_* environment variable. The
// --nats-* flags fall back to the nats CLI's NATS_* variables.
func setFlagsFromEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed || f.Name == "help" || f.Name == "version" {
			return
		}
		name := toEnvName(f.Name)
		variable := "COUNTERSIGN_" + name
		if os.Getenv(variable) == "" && strings.HasPrefix(name, "NATS_") {
			variable = name
		}
		if value := os.Getenv(variable); value != "" {
			if err := f.Value.Set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", variable, err))
			}
		}
	})
	return errors.Join(errs...)
}
