package deploy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/countersign/countersign/test/sample"
)

func TestMakeUsesKubernetesBinDirectory(t *testing.T) {
	// An enclosing make would pass its variables in MAKEFLAGS.
	t.Setenv("MAKEFLAGS", "")
	directory := t.TempDir()
	runMake := func() (string, error) {
		return runCommand(t, "make", "-s", "-C", "..", "KUBERNETES_BIN="+directory, "--eval",
			`probe: ; @test/tools.sh kubernetes && command -v kubectl && echo "$$KUBERNETES"`, "probe")
	}
	writeStubs := func(names ...string) {
		for _, name := range names {
			//nolint:gosec // The stub must be executable.
			err := os.WriteFile(filepath.Join(directory, name), []byte("#!/bin/sh\necho Kubernetes v1.99.1\n"), 0o700)
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	if output, err := runMake(); err == nil || !strings.Contains(output, "invalid KUBERNETES_BIN") {
		t.Errorf("empty directory: expected an error that names KUBERNETES_BIN, got %v: %s", err, output)
	}
	writeStubs("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubeadm")
	if output, err := runMake(); err == nil || !strings.Contains(output, "no executable kubectl") {
		t.Errorf("incomplete directory: expected an error that names kubectl, got %v: %s", err, output)
	}
	writeStubs("kubectl")
	expected := filepath.Join(directory, "kubectl") + "\n1.99.1\n"
	if actual, err := runMake(); err != nil || actual != expected {
		t.Errorf("expected output %q, got %q and error %v", expected, actual, err)
	}
}

func TestReleaseValidatesSigningSettingsBeforePush(t *testing.T) {
	for setting, expected := range map[string]string{
		"REKOR_UPLOAD=":    "COSIGN_FLAGS: set it to --key FILE",
		"REKOR_UPLOAD=yes": `invalid REKOR_UPLOAD "yes"`,
	} {
		// With this PATH, the script cannot start a program that pushes or signs.
		output, err := runCommand(t, "bash", "-c", `export COSIGN_FLAGS= PATH=/nonexistent "$0"; "$BASH" "$@"`,
			setting, "release.sh", "registry.example", "1.0.0", "amd64")
		if err == nil || !strings.Contains(output, expected) {
			t.Errorf("%s: expected the error %q, got %v: %s", setting, expected, err, output)
		}
	}
}

func TestWorkflowUsesLatestGoPatch(t *testing.T) {
	minorVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindSubmatch(sample.Must(os.ReadFile("../go.mod")))[1]
	workflow := string(sample.Must(os.ReadFile("../.github/workflows/ci.yaml")))
	inputs := `{go-version: "` + string(minorVersion) + `", check-latest: true}`
	expected := strings.Count(workflow, "actions/setup-go@")
	if actual := strings.Count(workflow, inputs); actual == 0 || actual != expected {
		t.Errorf("%d of %d setup-go steps have the inputs %s", actual, expected, inputs)
	}
}
