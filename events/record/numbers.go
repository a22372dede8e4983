package record

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"
)

// Number is an outcome's sequence number in an origin. An origin is one process, which counts its appends from 1.
type Number struct {
	Origin   string
	Sequence uint64
	// ExpiredThrough is the origin's Origin.ExpiredThrough. Only exports set it, so that an import of one does not
	// report expired outcomes as missing.
	ExpiredThrough uint64
}

// Numbers is a list of numbers, formatted as ORIGIN:SEQUENCE[:EXPIRED] with commas in between.
type Numbers []Number

var numberPattern = regexp.MustCompile(`^([a-z0-9]{1,32}):([1-9][0-9]{0,14})(?::([0-9]{1,15}))?$`)

// ParseNumbers reverses Numbers.String.
func ParseNumbers(text string) (numbers Numbers, _ error) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		match := numberPattern.FindStringSubmatch(field)
		if match == nil {
			return nil, fmt.Errorf("invalid origins %q: expected ORIGIN:SEQUENCE", text)
		}
		number := Number{Origin: match[1]}
		number.Sequence, _ = strconv.ParseUint(match[2], 10, 64)
		number.ExpiredThrough, _ = strconv.ParseUint(match[3], 10, 64)
		numbers = append(numbers, number)
	}
	return numbers, nil
}

func (numbers Numbers) String() string {
	fields := make([]string, len(numbers))
	for i, number := range numbers {
		fields[i] = number.Origin + ":" + strconv.FormatUint(number.Sequence, 10)
		if number.ExpiredThrough > 0 {
			fields[i] += ":" + strconv.FormatUint(number.ExpiredThrough, 10)
		}
	}
	slices.Sort(fields)
	return strings.Join(fields, ",")
}

// Range is the sequence numbers from First to Last, inclusive. It is empty if First is above Last.
type Range struct{ First, Last uint64 }

// Ranges is a set of sequence numbers, as sorted ranges that are neither overlapping nor adjacent.
type Ranges []Range

// Add inserts r.
func (set *Ranges) Add(r Range) {
	if r.First > r.Last {
		return
	}
	start := set.findRangeIndex(max(r.First, 1) - 1)
	end := start
	for ; end < len(*set) && (*set)[end].First <= r.Last+1; end++ {
		r = Range{min(r.First, (*set)[end].First), max(r.Last, (*set)[end].Last)}
	}
	*set = slices.Replace(*set, start, end, r)
}

// findRangeIndex returns the index of the first range that ends at or after sequence.
func (set Ranges) findRangeIndex(sequence uint64) int {
	return sort.Search(len(set), func(i int) bool { return set[i].Last >= sequence })
}

// Contains reports whether sequence is in the set.
func (set Ranges) Contains(sequence uint64) bool {
	i := set.findRangeIndex(sequence)
	return i < len(set) && set[i].First <= sequence
}

// Subtract returns the numbers of set that are not in other.
func (set Ranges) Subtract(other Ranges) (difference Ranges) {
	for _, r := range set {
		for i := other.findRangeIndex(r.First); i < len(other) && other[i].First <= r.Last; i++ {
			difference.Add(Range{r.First, max(other[i].First, 1) - 1})
			r.First = other[i].Last + 1
		}
		difference.Add(r)
	}
	return difference
}

// Origin is a replica's state for one origin.
type Origin struct {
	// Mark is the high-water mark: every sequence number up to it exists. MarkTime is when it was reached.
	Mark              uint64    `json:"mark"`
	MarkTime, Started time.Time `json:",omitzero"`
	// ExpiredThrough is the highest number that retention has deleted on any replica.
	ExpiredThrough uint64 `json:"expiredThrough,omitempty"`
	// Accounted has the sequence numbers that the replica stores, or that have expired.
	Accounted Ranges `json:"accounted,omitempty"`
}

// MergeMark raises the mark and ExpiredThrough to those of other, and reports whether either changed.
func (o *Origin) MergeMark(other Origin) (changed bool) {
	changed = other.Mark > o.Mark || other.ExpiredThrough > o.ExpiredThrough
	if other.Mark > o.Mark {
		o.Mark = other.Mark
		o.MarkTime = other.MarkTime
	}
	o.Started = cmp.Or(o.Started, other.Started)
	o.ExpiredThrough = max(o.ExpiredThrough, other.ExpiredThrough)
	return changed
}

// ListMissingNumbers returns the numbers in r that are neither accounted for nor expired.
func (o Origin) ListMissingNumbers(r Range) Ranges {
	return Ranges{{max(r.First, o.ExpiredThrough+1), r.Last}}.Subtract(o.Accounted)
}

// Origins is a set of origins, by name.
type Origins map[string]Origin

// MergeMarks applies MergeMark to each origin, and reports whether any changed. An accounted sequence number also
// raises the mark.
func (all Origins) MergeMarks(others Origins) (changed bool) {
	for name, other := range others {
		if !numberPattern.MatchString(name + ":1") {
			continue
		}
		if count := len(other.Accounted); count > 0 && other.Accounted[count-1].Last > other.Mark {
			other.Mark = other.Accounted[count-1].Last
			other.MarkTime = time.Time{}
		}
		origin := all[name]
		changed = origin.MergeMark(other) || changed
		all[name] = origin
	}
	return changed
}

// Merge adds the marks and the accounted numbers of others.
func (all Origins) Merge(others Origins) {
	for name, other := range others {
		origin := all[name]
		origin.MergeMark(other)
		for _, r := range other.Accounted {
			origin.Accounted.Add(r)
		}
		all[name] = origin
	}
}
