package main

import (
	"fmt"
	"slices"
	"time"
)

// series has one measurement from each run.
type series []float64

func (s *series) addSample(value float64) { *s = append(*s, value) }

func (s series) getMedian() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// formatSummary returns the median and the range, each with the given number of decimals.
func (s series) formatSummary(decimals int, unit string) string {
	return fmt.Sprintf("%.*f%s (%.*f–%.*f)", decimals, s.getMedian(), unit, decimals, slices.Min(s), decimals,
		slices.Max(s))
}

// computeRatios returns the ratio of each run to the adjacent run in other, which compensates for changes in the
// machine's speed.
func (s series) computeRatios(other series) (ratios series) {
	for i := range s {
		ratios.addSample(s[i] / other[i])
	}
	return ratios
}

// repeatTrial calls trial once per round, and returns the results.
func repeatTrial(trial func() float64) (results series) {
	for range *rounds {
		results.addSample(trial())
	}
	return results
}

// getComparisonRounds returns the number of rounds for trials that alternate with a baseline.
func getComparisonRounds() int { return *rounds + 2 }

func measureSeconds(operation func()) float64 {
	startTime := time.Now()
	operation()
	return time.Since(startTime).Seconds()
}
