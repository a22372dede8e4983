package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/countersign/countersign/test/harness"
)

// lastRelease is the commit whose chart and image users upgrade from.
const lastRelease = "23e7b7f"

func getLastReleaseDirectory() string { return harness.GetBuildPath("release-" + lastRelease) }

// requireLastReleaseBinary returns the path of the binary that buildLastRelease built, or fails the test.
func requireLastReleaseBinary(t *testing.T) string {
	t.Helper()
	path := filepath.Join(getLastReleaseDirectory(), "countersign")
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("no binary to upgrade from: commit %s must be in this clone (git fetch --unshallow): %v",
			lastRelease, err)
	}
	return path
}

// buildLastRelease builds the binary of commit lastRelease, if the checkout contains it. It may download modules.
func buildLastRelease() {
	script := `[ -e "$0/countersign" ] || ! git cat-file -e "$1" ||
		{ mkdir -p "$0" && git archive "$1" | tar -x -C "$0" &&
cd "$0" && CGO_ENABLED=0 go build -trimpath -o countersign ./cmd/countersign; }`
	cmd := exec.Command("sh", "-c", script, getLastReleaseDirectory(), lastRelease)
	cmd.Dir, cmd.Stderr = harness.FindRepoRoot(), os.Stderr
	harness.CheckError(cmd.Run())
}

// readInstallCommand returns the first line of docs/install.md that starts with prefix.
func readInstallCommand(prefix string) string {
	page := harness.Must(os.ReadFile(filepath.Join(harness.FindRepoRoot(), "docs", "install.md")))
	command := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(prefix) + `.*`).Find(page)
	if command == nil {
		harness.CheckError(fmt.Errorf("docs/install.md has no command that starts with %q", prefix))
	}
	return string(command)
}

// publishRelease runs make release with a key, as docs/install.md shows it, and verifies the artifacts. The test
// network has no route to the internet, so the command fails if cosign tries to upload to Rekor.
func (w *testEnv) publishRelease(registry *harness.Registry) {
	env := []string{registry.TrustEnv, "COSIGN_PASSWORD=", "GOPROXY=off"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS"} {
		env = append(env, name+"="+strings.TrimSpace(string(harness.Must(exec.Command("go", "env", name).Output()))))
	}
	newCommand := func(args ...string) harness.Command { return harness.Command{Args: args, Env: env} }
	w.RunCommand(newCommand("cosign", "generate-key-pair"))
	placeholders := strings.NewReplacer("registry.example/platform", registry.Address, "REGISTRY/",
		registry.Address+"/", "cosign.key", w.Path("cosign.key"), ":VERSION", ":9.9.9")
	// The other architecture gets a stub binary: a full build takes minutes, and the test never executes it.
	otherArch := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	stubPath := "dist/linux-" + otherArch + "/countersign"
	w.RunCommand(newCommand("env", "GOARCH="+otherArch, "CGO_ENABLED=0", "go", "-C", harness.FindRepoRoot(), "build",
		"-o", stubPath, "./test/pause"))
	w.AddCleanup(func() { _ = os.Remove(filepath.Join(harness.FindRepoRoot(), stubPath)) })
	w.RunCommand(newCommand("sh", "-c", placeholders.Replace(readInstallCommand("make release "))+` "$@"`, "sh",
		"-C", harness.FindRepoRoot(), "VERSION=9.9.9", "PLATFORMS=linux-"+runtime.GOARCH, "--assume-old="+stubPath))

	assertEqual(w.t, "image manifest count", len(registry.FetchIndex("countersign:9.9.9").Manifests), 2)
	verifyChart := placeholders.Replace(readInstallCommand("cosign verify "))
	w.assertExit(0, newCommand("sh", "-c", verifyChart), "verified")
	w.assertExit(0, newCommand("sh", "-c", strings.Replace(verifyChart, "/charts/", "/", 1)), "verified")
	w.assertExit(0,
		harness.NewCommand("sh", "-c", `cd "$0/dist/release" && shasum -a 256 -c checksums.txt && cat *.yaml *.json`,
			harness.FindRepoRoot()),
		".tar.gz: OK", ".tgz: OK", registry.Address+"/countersign@sha256:", "pkg:golang/k8s.io/client-go@")
}

// A call of a method by name disables the linker's removal of unused methods, which adds 8 MB to the resident size.
func TestBinaryOmitsTemplateEvaluator(t *testing.T) {
	const symbol = "text/template.(*state).evalField"
	if bytes.Contains(harness.Must(os.ReadFile(harness.GetBinaryPath())), []byte(symbol)) {
		t.Errorf("binary contains %s: find its caller with go build -ldflags=-dumpdep", symbol)
	}
}
