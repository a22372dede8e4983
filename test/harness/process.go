package harness

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Command is a program invocation. Env is added to the harness's minimal environment.
type Command struct {
	Args  []string
	Env   []string
	Stdin io.Reader
}

// WithArgs returns a copy of the command with args appended.
func (c Command) WithArgs(args ...string) Command {
	c.Args = append(c.Args[:len(c.Args):len(c.Args)], args...)
	return c
}

// NewCommand returns a Command with these arguments and no additional environment.
func NewCommand(args ...string) Command { return Command{Args: args} }

func (r *Harness) newExecCommand(c Command) *exec.Cmd {
	cmd := exec.CommandContext(r.Ctx, c.Args[0], c.Args[1:]...)
	// Do not inherit the user's environment, such as KUBECONFIG, XDG_STATE_HOME or NATS_URL.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.Dir, "TMPDIR=" + os.TempDir()}, c.Env...)
	cmd.Dir = r.Dir
	cmd.Stdin = c.Stdin
	cmd.WaitDelay = 20 * time.Second // output that has not been copied by then is discarded
	return cmd
}

// Result is a command's output and exit code.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\n%s%s", r.ExitCode, r.Stdout, r.Stderr)
}

// TryCommand runs a command to completion, and returns its result regardless of the exit code.
func (r *Harness) TryCommand(c Command) Result {
	var stdout, stderr bytes.Buffer
	cmd := r.newExecCommand(c)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState == nil {
		CheckError(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// RunCommand runs a command, panics unless it exits with code 0, and returns its stdout.
func (r *Harness) RunCommand(c Command) string {
	result := r.TryCommand(c)
	if result.ExitCode != 0 {
		panic(Failure{fmt.Errorf("%s: %s", strings.Join(c.Args, " "), result)})
	}
	return result.Stdout
}

// Process is a background process whose stdout and stderr are appended to a log file.
type Process struct {
	Name string

	harness *Harness
	command Command
	cmd     *exec.Cmd
	exited  chan struct{}
}

// StartProcess runs a command in the background until it is stopped or the harness is closed.
func (r *Harness) StartProcess(name string, c Command) *Process {
	r.mu.Lock()
	p := &Process{Name: fmt.Sprint(name, "-", len(r.processes)), harness: r, command: c}
	r.processes = append(r.processes, p)
	r.mu.Unlock()
	p.Restart()
	r.AddCleanup(p.Kill)
	return p
}

// Restart kills the process if it is running, and starts it again.
func (p *Process) Restart() {
	p.Kill()
	log := Must(os.OpenFile(p.harness.Path(p.Name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer func() { _ = log.Close() }()
	cmd := p.harness.newExecCommand(p.command)
	exited := make(chan struct{})
	cmd.Stdout = log
	cmd.Stderr = log
	CheckError(cmd.Start())
	p.cmd = cmd
	p.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends s to the process. It has no effect after the process has exited.
func (p *Process) Signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

// Kill sends SIGKILL and waits for the process to exit.
func (p *Process) Kill() {
	if p.cmd != nil {
		p.Signal(os.Kill)
		<-p.exited
	}
}

// Stop sends SIGTERM, waits for the process to exit, and returns its exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// HasExited reports whether the process has exited.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to exit, and returns its exit code.
func (p *Process) Wait() int {
	p.harness.WaitUntil(p.Name+" to exit", p.HasExited)
	return p.cmd.ProcessState.ExitCode()
}

// ReadLog returns the combined output of the process, across restarts.
func (p *Process) ReadLog() string { return string(Must(os.ReadFile(p.harness.Path(p.Name + ".log")))) }

// WaitForLog waits until the log contains text, and panics if the process exits first.
func (p *Process) WaitForLog(text string) {
	p.harness.WaitUntil(fmt.Sprintf("%s to print %q", p.Name, text), func() bool {
		return p.HasExited() || strings.Contains(p.ReadLog(), text)
	})
	if !strings.Contains(p.ReadLog(), text) {
		CheckError(fmt.Errorf("%s exited without logging %q: %s", p.Name, text, tailLines(p.ReadLog(), 10)))
	}
}

// ReadProcStatus reads a numeric field of /proc/PID/status, such as VmHWM in KiB.
func (p *Process) ReadProcStatus(field string) (value int) {
	_, rest, _ := strings.Cut(string(Must(os.ReadFile(filepath.Join("/proc", fmt.Sprint(p.PID()), "status")))),
		field+":")
	Must(fmt.Sscan(rest, &value))
	return value
}

// TailLogs returns the last lines of each process's log, for failure output.
func (r *Harness) TailLogs() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var all strings.Builder
	for _, p := range r.processes {
		lines := 15
		if strings.HasPrefix(p.Name, "etcd") || strings.HasPrefix(p.Name, "kube-") {
			lines = 2
		}
		fmt.Fprintf(&all, "--- %s\n%s\n", p.Name, tailLines(p.ReadLog(), lines))
	}
	return all.String()
}

// FindDataRaces returns the data race reports in the processes' logs.
func (r *Harness) FindDataRaces() (reports []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.processes {
		if _, report, found := strings.Cut(p.ReadLog(), "WARNING: DATA RACE"); found {
			reports = append(reports, p.Name+" has a data race:"+report[:min(len(report), 4096)])
		}
	}
	return reports
}

func tailLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	lines = lines[max(0, len(lines)-n):]
	for i, line := range lines {
		lines[i] = line[:min(len(line), 400)]
	}
	return strings.Join(lines, "\n")
}

// ReadCPUTime returns the total CPU time of the process's threads.
func (p *Process) ReadCPUTime() (total time.Duration) {
	for _, path := range Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))) {
		var thread int64
		text, _ := os.ReadFile(path) // the thread may have exited
		_, _ = fmt.Sscan(string(text), &thread)
		total += time.Duration(thread)
	}
	return total
}
