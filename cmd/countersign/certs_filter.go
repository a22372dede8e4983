package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/certificates"
)

// certificateFilter has the flags of certs that select rows. A row must match every flag that is set.
type certificateFilter struct {
	expiring                           time.Duration
	problemNames, kindNames            []string
	issuer, exceptIssuer, keyAlgorithm string

	hasExpiring bool
	problems    []certificates.Problem
	kinds       []certificates.Kind
}

func (f *certificateFilter) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	durationVar(flags, &f.expiring, "expiring", 0, "list only certificates that expire within this duration")
	flags.StringSliceVar(&f.problemNames, "problem", nil, "list only certificates with one of these `problems`")
	flags.StringSliceVar(&f.kindNames, "kind", nil, "list only these `kinds`: serving, client or cluster")
	flags.StringVar(&f.issuer, "issuer", "",
		"list only certificates from this `CA`: its subject, or at least 8 hex digits of its key ID")
	flags.StringVar(&f.exceptIssuer, "except-issuer", "",
		"list only certificates that are not known to be from this `CA`")
	flags.StringVar(&f.keyAlgorithm, "key-algorithm", "",
		"list only certificates whose key `algorithm` starts with this text, such as RSA or ECDSA-P-256")
}

func (f *certificateFilter) parseFlags(flags *pflag.FlagSet) error {
	errs := []error{validateRange("expiring", f.expiring, 0, 100*365*24*time.Hour)}
	// An unset shell variable must not select every row.
	for _, name := range []string{"problem", "kind", "issuer", "except-issuer", "key-algorithm", "selector"} {
		if value := strings.TrimSpace(flags.Lookup(name).Value.String()); flags.Changed(name) &&
			(value == "" || value == "[]") {
			errs = append(errs, fmt.Errorf("--%s must not be empty", name))
		}
	}
	f.hasExpiring = isFlagSet(flags, "expiring")
	kinds := []certificates.Kind{certificates.Serving, certificates.Client, certificates.Cluster}
	return errors.Join(append(errs,
		parseEnumList("problem", f.problemNames, certificates.ListProblems(), &f.problems),
		parseEnumList("kind", f.kindNames, kinds, &f.kinds),
		normalizeIssuer("issuer", &f.issuer), normalizeIssuer("except-issuer", &f.exceptIssuer))...)
}

// parseEnumList appends to parsed the value in allowed that equals each of names, ignoring case.
func parseEnumList[T ~string](flag string, names []string, allowed []T, parsed *[]T) error {
	for _, name := range names {
		index := slices.IndexFunc(allowed,
			func(v T) bool { return strings.EqualFold(string(v), strings.TrimSpace(name)) })
		if index < 0 {
			return fmt.Errorf("--%s must be one of %s, got %q", flag, joinEnumList(allowed), name)
		}
		*parsed = append(*parsed, allowed[index])
	}
	return nil
}

func joinEnumList[T ~string](values []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",")
}

var keyIDPattern = regexp.MustCompile(`^[0-9a-f]{8,}$`)

// normalizeIssuer accepts a distinguished name, or a key ID in hex as certs or openssl prints it.
func normalizeIssuer(flag string, value *string) error {
	*value = strings.TrimSpace(*value)
	if *value == "" || strings.Contains(*value, "=") {
		return nil
	}
	keyID := strings.ToLower(strings.ReplaceAll(*value, ":", ""))
	if !keyIDPattern.MatchString(keyID) {
		return fmt.Errorf("--%s must be a subject such as CN=kubernetes, or at least 8 hex digits of a key ID, got %q",
			flag, *value)
	}
	*value = keyID
	return nil
}

// selectsInactive reports whether --problem names a problem that a certificate can have while it is not in use.
func (f *certificateFilter) selectsInactive() bool {
	return slices.Contains(f.problems, certificates.NodeGone) || slices.Contains(f.problems, certificates.Overruled)
}

// filterRows returns the matching rows, and the number of rows that were omitted only because their issuer or key
// algorithm is unknown.
func (f *certificateFilter) filterRows(rows []certificates.Row) (matching []certificates.Row, unknownCount int) {
	matching = []certificates.Row{}
	for _, r := range rows {
		switch {
		case len(f.problems) > 0 && !slices.ContainsFunc(f.problems, r.HasProblem),
			len(f.kinds) > 0 && !slices.Contains(f.kinds, r.Kind),
			f.hasExpiring && (r.NotAfter.IsZero() || time.Until(r.NotAfter) > f.expiring),
			f.exceptIssuer != "" && matchesIssuer(r.Issuer, f.exceptIssuer):
		case f.issuer != "" && r.Issuer == (events.Issuer{}), f.keyAlgorithm != "" && r.KeyAlgorithm == "":
			unknownCount++
		case (f.issuer == "" || matchesIssuer(r.Issuer, f.issuer)) &&
			strings.HasPrefix(strings.ToLower(r.KeyAlgorithm), strings.ToLower(f.keyAlgorithm)):
			matching = append(matching, r)
		}
	}
	return matching, unknownCount
}

func matchesIssuer(issuer events.Issuer, normalized string) bool {
	return issuer.Subject == normalized || strings.HasPrefix(issuer.KeyID, normalized)
}
