package e2e

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// scenarioEnv runs scenarios on a real API server, with TLS listeners as kubelets.
type scenarioEnv struct {
	*testEnv
	// ports maps the scenarios' port numbers to allocated ones, because all tests share one network namespace.
	ports     map[string]string
	listeners map[string]net.Listener
}

// markNodeDown writes n as NotReady, with a Lease that was last renewed ten minutes ago.
func (w *testEnv) markNodeDown(n sample.Node) {
	n.NotReady = true
	w.AddNode(n)
	harness.CheckError(w.RenewLeaseAt(n.Name, 40, time.Now().Add(-10*time.Minute)))
}

func (s scenarioEnv) UpdateNode(n sample.Node) {
	if n.NotReady {
		s.markNodeDown(n)
		return
	}
	harness.CheckError(s.RenewLease(s.AddNode(n).Name, 3600))
}

func (s scenarioEnv) DeleteNode(name string) {
	harness.CheckError(s.Admin.CoreV1().Nodes().Delete(s.Ctx, name, metav1.DeleteOptions{}))
}

func (s scenarioEnv) WaitForNextSecond() {
	now := time.Now()
	s.WaitUntil("the next second", func() bool { return time.Now().Unix() > now.Unix() })
}

func (s scenarioEnv) StartListener(address string, c *tls.Certificate) {
	host, port, _ := net.SplitHostPort(address)
	config := &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if c == nil {
				return nil, errors.New("no serving certificate")
			}
			return c, nil
		},
	}
	var listener net.Listener
	// Retry: a forked child process inherits the previous listener until it calls exec.
	s.WaitFor("the port", func() (err error) {
		listener, err = tls.Listen("tcp", net.JoinHostPort(host, s.ports[port]), config)
		return err
	})
	s.listeners[address] = listener
	s.AddCleanup(func() { _ = listener.Close() })
	s.StartTask(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.(*tls.Conn).HandshakeContext(s.Ctx)
			_ = conn.Close()
		}
	})
}

func (s scenarioEnv) StopListener(address string) { harness.CheckError(s.listeners[address].Close()) }

func (s scenarioEnv) ForgeCertificate(node string) *tls.Certificate {
	subject := pkix.Name{CommonName: events.NodePrefix + node, Organization: []string{"system:nodes"}}
	pair := s.NewCA("forger-"+node).IssueCertificate("forged-"+node, subject)
	return new(harness.Must(tls.LoadX509KeyPair(pair.Cert, pair.Key)))
}

func (s scenarioEnv) RequestCertificate(
	r sample.Request, approval sample.Approval, onIssued func(*tls.Certificate),
) error {
	return harness.CatchFailure(func() {
		csr, key := r.Build()
		harness.Must(s.CreateCSR(csr))
		isApproved := func() bool { return harness.GetCSRState(s.GetCSR(r.Name)) == "approved" }
		switch {
		case approval.Expected == "approved":
			s.WaitForState(r.Name, "approved")
		case r.Kind == events.Serving:
			s.WaitUntil("a decision", func() bool {
				return isApproved() || len(s.ReadOutcomes(s.audit.WithArgs("--csr", r.Name, "--type", "decided"))) > 0
			})
			// A hold that only awaited a probe result would become an approval in this interval.
			s.WaitForNextSecond()
			s.WaitForNextSecond()
		}
		if approval.Expected == "pending" {
			assertEqual(s.t, r.Name, harness.GetCSRState(s.GetCSR(r.Name)), "pending")
		}
		if approval.Manual && !isApproved() {
			s.RunCommand(s.NewKubectl("certificate", "approve", r.Name))
		}
		if isApproved() {
			s.WaitUntil("the certificate", func() bool { return len(s.GetCSR(r.Name).Status.Certificate) > 0 })
			issued := harness.Must(s.GetCSR(r.Name).ParseCertificate())
			onIssued(&tls.Certificate{Certificate: [][]byte{issued.Raw}, PrivateKey: key})
			s.WaitUntil("the issued outcome", func() bool {
				return len(s.ReadOutcomes(s.audit.WithArgs("--csr", r.Name, "--type", "issued"))) > 0
			})
		}
		harness.CheckError(s.CSRs().Delete(s.Ctx, r.Name, metav1.DeleteOptions{}))
	})
}

// runScenarios runs all scenarios concurrently. If restart is true, every process restarts before each scenario's last
// step, so that earlier certificates are known only from the record.
func runScenarios(w *testEnv, restart bool, start func(flags ...string) []*harness.Process) {
	w.StartControllers("csrsigning")
	ports := map[string]string{"10250": fmt.Sprint(harness.AllocatePort()), "30080": fmt.Sprint(harness.AllocatePort())}
	processes := start("--kubelet-port", ports["10250"], "--verify-timeout", "1s")
	var runners []*sample.Runner
	for _, scenario := range sample.LoadScenarios("") {
		runners = append(runners, scenario.NewRunner(scenarioEnv{w, ports, map[string]net.Listener{}}))
	}
	runTo := func(end func(steps []sample.Step) int) {
		harness.RunParallel(len(runners), len(runners), func(i int) {
			harness.CheckError(runners[i].RunStepsUntil(end(runners[i].Steps)))
		})
	}
	if restart {
		runTo(func(steps []sample.Step) int { return len(steps) - 1 })
		for _, p := range processes {
			p.Restart()
		}
		// Wait for the startup grace period to end. Until then every Node counts as live, so a hold proves nothing.
		downNode := sample.NewNodeAt("gone", "10.200.99.1")
		replacement := sample.NewNodeAt("heir", "10.200.99.1")
		s := scenarioEnv{w, ports, map[string]net.Listener{}}
		w.markNodeDown(downNode)
		s.WaitForNextSecond()
		s.StartListener("10.200.99.1:10250", nil)
		w.submitAndWaitForVerdict(w.AddNode(replacement).NewServingRequest(), "approve")
	}
	runTo(func(steps []sample.Step) int { return len(steps) })
	replay := harness.Command{Args: slices.Clone(w.audit.Args), Env: w.audit.Env}
	replay.Args[1] = "replay"
	w.assertExit(0, replay)
}

func TestScenariosPassAcrossRestart(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		runScenarios(w, true, func(flags ...string) []*harness.Process {
			return []*harness.Process{w.StartService("run", flags...)}
		})
	})
}

func TestScenariosPassWithSeparateWorkers(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		servers, _ := w.startExternalNATS()
		runScenarios(w, false, func(flags ...string) (all []*harness.Process) {
			for range 2 {
				all = append(all, w.StartService("publisher", "--nats-url", servers.URL()),
					w.StartService("worker", append(flags, "--nats-url", servers.URL())...))
			}
			return all
		})
	})
}
