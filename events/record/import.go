package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// ImportCounts counts the entries that were passed to Store.Import, by result.
type ImportCounts struct {
	Added      int `json:"added"`
	Duplicates int `json:"known"`
	DryRuns    int `json:"dryRuns"`
	Expired    int `json:"expired"`
}

// Add adds other to c.
func (c *ImportCounts) Add(other ImportCounts) {
	c.Added += other.Added
	c.Duplicates += other.Duplicates
	c.DryRuns += other.DryRuns
	c.Expired += other.Expired
}

// AdmitEntry reports whether e may be imported into a record with the given retention cutoff, and counts it if not.
func (c *ImportCounts) AdmitEntry(e *Entry, cutoff, now time.Time) bool {
	switch _, notAfter := GetValidity(&e.Outcome); {
	case e.DryRun:
		c.DryRuns++
	case e.Time.Before(cutoff) && notAfter.Before(now):
		c.Expired++
	default:
		return true
	}
	return false
}

// CheckImportSize returns an error if bytes exceeds 90% of limitBytes. The last 10% is reserved for decisions.
func CheckImportSize(bytes, limitBytes int64) error {
	if limitBytes > 0 && bytes > limitBytes/10*9 {
		return fmt.Errorf("record would be over 90%% full, at %d of %d bytes: increase its size limit", bytes,
			limitBytes)
	}
	return nil
}

var (
	idPattern = regexp.MustCompile(`^[a-z0-9-]{1,128}/[A-Za-z0-9/-]{1,128}$`)
	// An unknown type may be valid in a later release.
	typePattern = regexp.MustCompile(`^countersign(\.[a-z]{1,32}){2}$`)
)

// PrepareImport validates an exported entry for the record of cluster. It compacts Raw, and moves the origins
// attribute from there to Numbers.
func (e *Entry) PrepareImport(cluster string) (err error) {
	switch {
	case e.Source != sourcePrefix+cluster:
		return fmt.Errorf("outcome has cluster ID %q, but the record has cluster ID %s", GetCluster(&e.Outcome),
			cluster)
	case !idPattern.MatchString(e.ID):
		return fmt.Errorf("invalid outcome id %q: expected CHAIN/TYPE", e.ID)
	case !typePattern.MatchString(string(e.Type)):
		return fmt.Errorf("invalid outcome type %q: expected countersign.OBJECT.EVENT", e.Type)
	case !time.Unix(0, e.Time.UnixNano()).Equal(e.Time):
		return fmt.Errorf("invalid outcome time %s", e.Time.Format(time.RFC3339))
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, e.Raw); err != nil {
		return err
	}
	attribute := `"origins":"` + e.Origins + `"`
	e.Raw = bytes.Replace(compact.Bytes(), []byte(","+attribute), nil, 1)
	e.Raw = bytes.Replace(e.Raw, []byte("{"+attribute+","), []byte("{"), 1)
	e.Numbers, err = ParseNumbers(e.Origins)
	return err
}

// addOrigins returns the row's body with its numbers as the origins attribute.
func addOrigins(row *Row, origins Origins) []byte {
	if len(row.Numbers) == 0 {
		return row.Body
	}
	for i, number := range row.Numbers {
		row.Numbers[i].ExpiredThrough = origins[number.Origin].ExpiredThrough
	}
	return slices.Concat(row.Body[:len(row.Body)-1], []byte(`,"origins":"`+row.Numbers.String()+`"}`))
}
