// Package harness runs real components for the tests, the demo and the benchmark: etcd, the API server, the signer,
// kubelets, nats-server and Countersign, all in a network namespace with no external route. Its functions panic with a
// Failure on any error that would abort a test.
package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Failure is the panic value of a failed harness operation.
type Failure struct{ Err error }

// CheckError panics with a Failure if err is not nil.
func CheckError(err error) {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		panic(Failure{fmt.Errorf("%s:%d: %w", filepath.Base(file), line, err)})
	}
}

// Must returns the value, or panics with a Failure.
func Must[T any](value T, err error) T {
	if err != nil {
		_, file, line, _ := runtime.Caller(1)
		panic(Failure{fmt.Errorf("%s:%d: %w", filepath.Base(file), line, err)})
	}
	return value
}

// CatchFailure calls fn and returns the error of the Failure that it panics with, if any.
func CatchFailure(fn func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			failure, ok := cause.(Failure)
			if !ok {
				panic(cause)
			}
			err = failure.Err
		}
	}()
	fn()
	return nil
}

// Harness owns a temporary directory and the processes started in it.
type Harness struct {
	Ctx context.Context
	Dir string

	mu        sync.Mutex
	processes []*Process
	cleanups  []func()
	tasks     sync.WaitGroup
}

// New creates a harness in a new temporary directory. The caller must call Close.
func New(ctx context.Context) *Harness {
	return &Harness{Ctx: ctx, Dir: Must(os.MkdirTemp(os.Getenv(tempDirVariable), "harness"))}
}

// AddCleanup registers a function that Close calls, in reverse order of registration.
func (r *Harness) AddCleanup(cleanup func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, cleanup)
}

// StartTask runs task in a goroutine, for which Close waits. A cleanup must make it return.
func (r *Harness) StartTask(task func()) { r.tasks.Go(task) }

// Close kills the harness's processes and removes its directory.
func (r *Harness) Close() {
	r.mu.Lock()
	cleanups := r.cleanups
	r.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
	r.tasks.Wait()
	_ = os.RemoveAll(r.Dir)
}

// Path returns the absolute path of name in the harness's directory.
func (r *Harness) Path(name ...string) string { return filepath.Join(r.Dir, filepath.Join(name...)) }

// WriteFile atomically writes text to the file name in the harness's directory, and returns its path.
func (r *Harness) WriteFile(name, text string) string {
	path := r.Path(name)
	CheckError(os.MkdirAll(filepath.Dir(path), 0o700))
	CheckError(os.WriteFile(path+".new", []byte(text), 0o600))
	CheckError(os.Rename(path+".new", path))
	return path
}

// WaitTimeout bounds each wait for a condition. It affects only how soon a broken test fails, so it is long enough for
// an overloaded machine.
var WaitTimeout = 3 * time.Minute

// WaitFor polls check until it returns nil. On timeout, it panics with the last error.
func (r *Harness) WaitFor(description string, check func() error) {
	deadline := time.Now().Add(WaitTimeout)
	for interval := 10 * time.Millisecond; ; interval = min(interval*3/2, 400*time.Millisecond) {
		var err error
		start := time.Now()
		if failed := CatchFailure(func() { err = check() }); failed == nil && err == nil {
			return
		} else if time.Now().After(deadline) || r.Ctx.Err() != nil {
			panic(Failure{fmt.Errorf("wait for %s: %w", description, errors.Join(failed, err, r.Ctx.Err()))})
		}
		time.Sleep(max(interval, min(time.Since(start), 2*time.Second))) // an expensive check must not use a whole core
	}
}

// WaitUntil polls condition until it returns true.
func (r *Harness) WaitUntil(description string, condition func() bool) {
	r.WaitFor(description, func() error {
		if condition() {
			return nil
		}
		return errors.New("condition is false")
	})
}

// RunParallel calls fn for each index in [0, count), on concurrency goroutines.
func RunParallel(count, concurrency int, fn func(i int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	failures := make([]error, concurrency)
	for worker := range concurrency {
		running.Go(func() {
			failures[worker] = CatchFailure(func() {
				for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
					fn(i)
				}
			})
		})
	}
	running.Wait()
	CheckError(errors.Join(failures...))
}

var lastPort atomic.Int32

// AllocatePort returns a port that is unique in this process and below the ephemeral port range.
func AllocatePort() int {
	for {
		port := 20000 + int(lastPort.Add(1))
		// Binding the port to test it is racy, because a forked child inherits the listener until it calls exec.
		if CheckIsolation() == nil {
			return port
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			CheckError(listener.Close())
			return port
		}
	}
}

// AllocateAddress returns a loopback host:port with a newly allocated port.
func AllocateAddress() string { return "127.0.0.1:" + strconv.Itoa(AllocatePort()) }

// FindRepoRoot returns the closest ancestor of the working directory that contains go.mod.
func FindRepoRoot() string {
	for dir := Must(os.Getwd()); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic(Failure{errors.New("go.mod not found in the working directory or its ancestors")})
}

// CheckPrograms returns an error for the first of programs that is not on PATH.
func CheckPrograms(programs ...string) error {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("program %q not found on PATH: run the tests with make test", program)
		}
	}
	return nil
}
