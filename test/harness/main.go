package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	tempDirVariable  = "HARNESS_TEMP_DIR"
	isolatedVariable = "HARNESS_ISOLATED"
	// BinaryVariable is the environment variable with the path of a prebuilt countersign binary to test.
	BinaryVariable = "HARNESS_BINARY"
)

// GetBinaryPath returns the path of the countersign binary under test.
func GetBinaryPath() string { return os.Getenv(BinaryVariable) }

// GetKubernetesVersion returns the version of the kube-apiserver on PATH, such as 1.34.3.
func GetKubernetesVersion() string {
	output := string(Must(exec.Command("kube-apiserver", "--version").Output()))
	return strings.TrimPrefix(strings.TrimSpace(output), "Kubernetes v")
}

// isolationFailure is the reason that namespace setup failed, if it was attempted.
var isolationFailure string

// CheckIsolation returns an error unless this process runs in a private network namespace, which tests require before
// they use a fictitious IP address.
func CheckIsolation() error {
	if os.Getenv(isolatedVariable) == "" {
		return errors.New("network namespace unavailable: " +
			cmp.Or(isolationFailure, "requires Linux with root or user namespaces"))
	}
	return nil
}

// RunMain builds countersign and calls prepare, which has network access. It then re-executes this process in new
// namespaces, if the host permits that, and calls run there. All descendant processes exit with that process.
func RunMain(prepare func(), run func(context.Context) int) (exitCode int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := CatchFailure(func() {
		if CheckIsolation() == nil {
			if err := configureNamespaces(); err != nil {
				// AppArmor can allow creating the namespaces and then deny every change to them.
				isolationFailure = "set up user namespace: " + err.Error()
				CheckError(os.Unsetenv(isolatedVariable))
			}
			exitCode = run(ctx)
			return
		}
		tempDir := Must(os.MkdirTemp("", "countersign"))
		defer func() { _ = os.RemoveAll(tempDir) }()
		CheckError(os.Setenv(tempDirVariable, tempDir))
		if GetBinaryPath() == "" {
			CheckError(os.Setenv(BinaryVariable, BuildProgram("./cmd/countersign", "countersign")))
		}
		prepare()

		child := exec.CommandContext(ctx, Must(os.Executable()), os.Args[1:]...)
		child.Env = append(os.Environ(), isolatedVariable+"=1")
		child.SysProcAttr = newNamespaceAttributes()
		child.Stdout = os.Stdout
		child.Stderr = os.Stderr
		if child.SysProcAttr != nil {
			if err := child.Start(); err != nil {
				isolationFailure = "set up user namespace: " + err.Error()
			}
		}
		if child.Process == nil {
			exitCode = run(ctx)
			return
		}
		_ = child.Wait()
		exitCode = child.ProcessState.ExitCode()
	})
	if err != nil || exitCode < 0 {
		if ctx.Err() == nil {
			fmt.Fprintln(os.Stderr, err)
		}
		return 1
	}
	return exitCode
}

// GetBuildPath returns the output path of the program with this name.
func GetBuildPath(name string) string { return filepath.Join(FindRepoRoot(), ".cache", "bin", name) }

// BuildProgram compiles the main package pkg, and returns the path of the binary.
func BuildProgram(pkg, name string) string {
	cmd := exec.Command("go", "build", "-o", GetBuildPath(name), pkg)
	cmd.Dir = FindRepoRoot()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = os.Stderr
	CheckError(cmd.Run())
	return GetBuildPath(name)
}
