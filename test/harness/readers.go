package harness

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/countersign/countersign/events"
)

// ReadOutcomes runs a countersign audit command with -o json, and parses its output.
func (r *Harness) ReadOutcomes(audit Command) []events.Outcome {
	result := r.TryCommand(audit.WithArgs("-o", "json"))
	if result.ExitCode > 1 {
		CheckError(fmt.Errorf("countersign audit failed: %s", result))
	}
	var all []events.Outcome
	for line := range strings.Lines(result.Stdout) {
		all = append(all, Must(events.ParseOutcome([]byte(line))))
	}
	return all
}

// FetchURL sends GET path to a process's --listen address.
func FetchURL(address, path string) (status int, body string) {
	response, err := http.Get("http://" + address + path)
	CheckError(err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(Must(io.ReadAll(response.Body)))
}

// SumMetric returns the sum of the series at address whose name and labels start with prefix.
func SumMetric(address, prefix string) (sum float64) {
	_, body := FetchURL(address, "/metrics")
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, prefix) {
			sum += Must(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64))
		}
	}
	return sum
}
