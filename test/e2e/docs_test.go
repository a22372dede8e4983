package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/countersign/countersign/test/harness"
)

// docsRunner runs the code blocks of the docs: each sh block, and each command of a console block. A command's output
// must match the documented output, except for times, serials, key IDs and generated names. "…" truncates
// a line.
type docsRunner struct {
	*testEnv
	// env is the commands' environment.
	env []string
	// replacements has pairs of a placeholder in the docs and its value.
	replacements []string
	// targets maps the first line of a block, a comment, to the machines on which the block runs.
	targets map[string][]*harness.Machine
}

var (
	codeBlock    = regexp.MustCompile("(?ms)^```(sh|console)\n(.*?)^```$")
	nextHeading  = regexp.MustCompile(`\n##+ `)
	variableText = regexp.MustCompile(`(node-)?csr-[\w-]+|countersign-[a-z0-9]{5}\b|[0-9a-f]{6}\.\w{16}|` +
		`\b[0-9a-f]{8,}\b|\b(now|\w+ ago)\b|[0-9][0-9.]*[hms]?`)
)

func normalizeOutput(text string) string {
	return regexp.MustCompile(`#+`).ReplaceAllString(
		variableText.ReplaceAllString(strings.Join(strings.Fields(text), " "),
			"#"), "#")
}

// runSection runs the code blocks under heading in page.
func (r *docsRunner) runSection(page, heading string) {
	r.t.Helper()
	_, section, found := strings.Cut(string(harness.Must(os.ReadFile(filepath.Join(harness.FindRepoRoot(), page)))),
		"# "+heading+"\n")
	section = nextHeading.Split(section, 2)[0]
	blocks := codeBlock.FindAllStringSubmatch(section, -1)
	if !found || len(blocks) == 0 {
		r.t.Fatalf("%s has no commands under %q", page, heading)
	}
	r.t.Log(time.Now().Format(time.TimeOnly), page, heading)
	for _, block := range blocks {
		firstLine, _, _ := strings.Cut(block[2], "\n")
		switch machines := r.targets[firstLine]; {
		case block[1] == "console":
			for _, exchange := range strings.Split("\n"+block[2], "\n$ ")[1:] {
				command, output, _ := strings.Cut(strings.ReplaceAll(exchange, "\\\n", " "), "\n")
				r.waitForOutput(command, output)
			}
		case machines == nil:
			r.RunCommand(r.newShellCommand(block[2]))
		default:
			for _, m := range machines {
				r.RunCommand(m.NewShellCommand(block[2]))
			}
		}
	}
}

func (r *docsRunner) newShellCommand(script string) harness.Command {
	c := harness.NewCommand("bash", "-euo", "pipefail", "-c", strings.NewReplacer(r.replacements...).Replace(script))
	c.Env = r.env
	return c
}

// waitForOutput reruns command until its output contains each line of expected.
func (r *docsRunner) waitForOutput(command, expected string) {
	r.WaitFor("the output of "+command, func() error {
		result := r.TryCommand(r.newShellCommand("exec 2>&1; " + command))
		for line := range strings.Lines(expected) {
			start, _, _ := strings.Cut(line, "…")
			if !strings.Contains(normalizeOutput(result.Stdout), normalizeOutput(start)) || result.ExitCode > 1 {
				return fmt.Errorf("expected line %q, actual %s", line, result)
			}
		}
		r.t.Logf("$ %s\n%s", command, result.Stdout)
		return nil
	})
}
