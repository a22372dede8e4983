package record

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
)

// Query selects outcomes. Every field that is set must match.
type Query struct {
	events.Holder
	// Holders matches any of its elements.
	Holders    []events.Holder
	CSR        string // a request's name or UID
	Serial     string // from ParseSerial; selects every outcome of that certificate's request
	Approver   string
	Overridden bool // selects the approvals for which an operator overrode a rule
	Overruled  bool // selects the approvals, and their certificates, that overruled a hold
	Types      []events.Type
	Reasons    []string

	Since, Until time.Time
	// ValidAt selects the outcomes with a certificate that expires after it.
	ValidAt time.Time
	// Clusters selects the outcomes with a managed cluster's certificate.
	Clusters bool

	holderSet     map[events.Holder]bool
	serialUIDs    []string // the requests in which Serial was found
	serialHolders []events.Holder
	reviewedUIDs  map[string]bool // the requests whose approval by Approver the webhook allowed
}

// HasConditions reports whether the query selects less than every outcome.
func (q *Query) HasConditions() bool { return !reflect.ValueOf(*q).IsZero() }

func (q *Query) buildFilter() Filter {
	filter := Filter{
		Holders: q.Holders, Types: q.Types, Since: q.Since, Until: q.Until, ValidAt: q.ValidAt, Clusters: q.Clusters,
	}
	if q.Holder != (events.Holder{}) {
		filter.Holders = []events.Holder{q.Holder}
	} else if q.Serial != "" {
		filter.Holders = q.serialHolders
	}
	if isUID := len(q.CSR) == 36 && strings.Count(q.CSR, "-") == 4; isUID {
		filter.UID = q.CSR
	} else {
		filter.Name = q.CSR
	}
	return filter
}

// Matches reports whether the query selects o.
func (q *Query) Matches(o *events.Outcome) bool {
	d := &o.Data
	matchesField := func(expected, actual string) bool { return expected == "" || expected == actual }
	hasReason := func(expected string) bool {
		isExpected := func(actual events.Reason) bool { return strings.EqualFold(expected, string(actual)) }
		return isExpected(d.Reason) || slices.ContainsFunc(d.Reasons, isExpected)
	}
	_, notAfter := GetValidity(o)
	return matchesField(q.Node, d.Node) && matchesField(q.Cluster, d.Cluster) && q.matchesHolders(d.Holder) &&
		(matchesField(q.CSR, d.CSR) || q.CSR == d.UID) &&
		(matchesField(q.Serial, d.Serial) || d.UID != "" && slices.Contains(q.serialUIDs, d.UID)) &&
		(q.Approver == "" || q.Approver == d.Approver && d.Verdict != events.Hold ||
			o.Type == events.Approved && q.reviewedUIDs[d.UID]) &&
		(!q.Overridden || o.Override() != nil) && (!q.Overruled || len(d.Overruled) > 0) &&
		(len(q.Types) == 0 || slices.Contains(q.Types, o.Type)) &&
		(len(q.Reasons) == 0 || slices.ContainsFunc(q.Reasons, hasReason)) &&
		(q.ValidAt.IsZero() || notAfter.After(q.ValidAt)) && (!q.Clusters || d.Cluster != "" && !notAfter.IsZero()) &&
		!o.Time.Before(q.Since) && (q.Until.IsZero() || o.Time.Before(q.Until))
}

func (q *Query) matchesHolders(holder events.Holder) bool {
	if q.Holders != nil && q.holderSet == nil {
		q.holderSet = make(map[events.Holder]bool, len(q.Holders))
		for _, h := range q.Holders {
			q.holderSet[h] = true
		}
	}
	return q.Holders == nil || q.holderSet[holder]
}

// ParseSerial parses a serial number in hex, with or without colons, 0x or openssl's "serial=", or as openssl prints a
// short one: "4660 (0x1234)".
func ParseSerial(text string) (string, error) {
	digits := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if _, hex, ok := strings.Cut(digits, "(0x"); ok {
		digits = strings.TrimSuffix(hex, ")")
	}
	for _, prefix := range []string{"serial=", "serialnumber:", "0x"} {
		digits = strings.TrimPrefix(digits, prefix)
	}
	serial, ok := new(big.Int).SetString(strings.ReplaceAll(digits, ":", ""), 16)
	if !ok || serial.Sign() < 0 {
		return "", fmt.Errorf("invalid serial number %q: expected hexadecimal digits", text)
	}
	return serial.Text(16), nil
}

// ParseType parses an outcome type, in full or by its last segment.
func ParseType(text string) (events.Type, error) {
	var known []string
	for _, t := range events.ListTypes() {
		if strings.HasSuffix("."+string(t), "."+strings.ToLower(text)) {
			return t, nil
		}
		known = append(known, t.ShortName())
	}
	return "", fmt.Errorf("invalid outcome type %q: expected one of %s", text, strings.Join(known, ", "))
}

// ParseTime parses an RFC 3339 time, a date in UTC, or an age such as 90m or 7d.
func ParseTime(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	if age, err := events.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	return time.Time{},
		fmt.Errorf("invalid time %q: expected RFC 3339 (2026-03-01T12:00:00Z), a date, or an age such as 90m or 7d",
			text)
}
