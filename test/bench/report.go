package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/countersign/countersign/test/harness"
)

type report struct {
	startTime time.Time
	rows      []string
	// headlines are the README's list items.
	headlines []string
}

func (r *report) addRow(measurement, layout string, values ...any) {
	r.rows = append(r.rows, "| "+measurement+" | "+fmt.Sprintf(layout, values...)+" |")
	fmt.Println(r.rows[len(r.rows)-1], time.Since(r.startTime).Round(time.Second))
}

func (r *report) addHeadline(layout string, values ...any) {
	r.headlines = append(r.headlines, "- "+fmt.Sprintf(layout, values...))
}

func (r *report) writeDocs() {
	replaceSection("docs/figures.md", fmt.Sprintf("| Measurement | Median (lowest–highest) |\n|---|---|\n%s\n\n"+
		"Comparisons are of %d alternating runs, and other figures of %d runs. The benchmark took %.0f minutes, on %d "+
		"cores with Kubernetes %s.\n", strings.Join(r.rows, "\n"), getComparisonRounds(), *rounds,
		time.Since(r.startTime).Minutes(), runtime.NumCPU(), harness.GetKubernetesVersion()))
	replaceSection("README.md", strings.Join(r.headlines, "\n")+"\n")
}

func replaceSection(page, text string) {
	const start, end = "<!-- make bench writes from here -->\n", "<!-- to here -->"
	path := filepath.Join(harness.FindRepoRoot(), page)
	before, rest, _ := strings.Cut(string(harness.Must(os.ReadFile(path))), start)
	_, after, _ := strings.Cut(rest, end)
	harness.CheckError(os.WriteFile(path, []byte(before+start+text+end+after), 0o644)) //nolint:gosec // A source file.
}
