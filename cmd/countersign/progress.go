package main

import (
	"cmp"
	"fmt"
	"io"
	"sync"

	"github.com/countersign/countersign/cmd/internal/approve"
	"github.com/countersign/countersign/events"
)

// progressLine updates one status line in place. It writes nothing if the output is not a terminal.
type progressLine struct {
	out      io.Writer
	mu       sync.Mutex
	lastLine string
}

func newProgressLine(out io.Writer) *progressLine {
	if !isTerminal(out) {
		out = io.Discard
	}
	return &progressLine{out: out}
}

func (p *progressLine) showResults(results []approve.Result) {
	var workingCount, changeCount int
	var firstPending string
	for _, r := range results {
		changeCount += len(r.Changes)
		if r.OK {
			workingCount++
		} else if firstPending == "" {
			firstPending = "; " + events.Truncate(r.Node, 24) + ": " + string(cmp.Or(r.Step, "deciding"))
		}
	}
	p.writeLine(fmt.Sprintf("%d of %d working, %d decided%s", workingCount, len(results), changeCount, firstPending))
}

func (p *progressLine) showProbeCount(done, total int) {
	p.writeLine(fmt.Sprintf("probed %d of %d kubelets", done, total))
}

func (p *progressLine) clearLine() { p.writeLine("") }

func (p *progressLine) writeLine(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if line != p.lastLine {
		p.lastLine = line
		fmt.Fprint(p.out, "\r\x1b[K", line)
	}
}
