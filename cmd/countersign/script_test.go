package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/countersign/countersign/test/sample"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"countersign": main, "kubectl-countersign": main, kubectlCompleter: main})
}

// TestTranscripts runs the CLI scripts that need at most a fake API server. The others are in test/e2e.
func TestTranscripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", UpdateScripts: os.Getenv("GENERATE") != "",
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", env.WorkDir)
			// Fixtures in storage format version 1. They are never regenerated, because every release must open them.
			env.Setenv("V1", sample.Must(filepath.Abs("testdata/v1")))
			env.Setenv("V030", sample.Must(filepath.Abs("testdata/v0.3.0")))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": startScriptCluster, "terminal": runOnTerminal,
			// exits STATUS ARG... runs countersign with ARG... and asserts that the exit status is STATUS.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				status := "0"
				if err := ts.Exec("countersign", args[1:]...); err != nil {
					status = strings.TrimPrefix(err.Error(), "exit status ")
				}
				if _, err := strconv.Atoi(status); err != nil || status != args[0] {
					ts.Fatalf("exit status is %s, expected %s", status, args[0])
				}
			},
		},
	})
}
