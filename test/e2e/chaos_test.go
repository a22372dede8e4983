package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

var (
	seedList   = flag.String("seeds", "1", "space-separated seeds for TestChaos, or a range such as 1-20")
	faultCount = flag.Int("faults", 5, "number of faults to inject per seed")
)

func parseSeeds() (all []uint64) {
	for field := range strings.FieldsSeq(*seedList) {
		first, last, isRange := strings.Cut(field, "-")
		if !isRange {
			last = first
		}
		for seed := sample.Must(strconv.ParseUint(first, 10, 64)); seed <= sample.Must(strconv.ParseUint(last, 10,
			64)); seed++ {
			all = append(all, seed)
		}
	}
	return all
}

// chaosRun is a system under load, and the components in which faults can be injected.
type chaosRun struct {
	*testEnv
	random    *rand.Rand
	processes []*harness.Process
	links     [][]*harness.Proxy // each group connects one process to one service, and fails as a unit
	disks     []disk
	js        jetstream.JetStream
	replicas  []*harness.Replica
	faults    []func() string
	loadMutex sync.Mutex // locked to pause CSR creation

	csrCount  atomic.Int64 // number of CSRs created
	lostCount int64        // number of CSRs created before the last deletion of the record
}

type disk struct {
	path   string
	server *harness.Process // an external nats-server, which requires a restart after a write error
}

func TestChaos(t *testing.T) {
	t.Parallel()
	modes := map[string]func(*chaosRun){
		"cluster":  (*chaosRun).startCluster,
		"run":      (*chaosRun).startRun,
		"replicas": (*chaosRun).startReplicas,
	}
	for _, seed := range parseSeeds() {
		for mode, start := range modes {
			t.Run(fmt.Sprint(mode, "-", seed), func(t *testing.T) {
				runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
					s := &chaosRun{testEnv: w, random: rand.New(rand.NewPCG(seed, uint64(len(mode))))}
					s.processes = append(s.processes, w.StartControllers("csrsigning"))
					s.faults = []func() string{
						s.killProcess, s.killProcess, s.pauseProcess, s.restartAPIServer,
						s.interruptLink, s.interruptLink, s.deleteStream, s.deleteConsumer, s.fillDisk, s.forgeMessages,
					}
					start(s)
					s.injectFaults()
				})
			})
		}
	}
}

// startProxiedService starts a subcommand that connects to the API server through a fault-injecting proxy.
func (s *chaosRun) startProxiedService(account, command string, args ...string) {
	link := s.NewProxy(s.Address, 0)
	if command != "publisher" {
		args = append(args, "--verify-timeout", "5s")
	}
	p := s.StartProcess(command, s.NewCommandVia(link.Address, account, command).WithArgs(args...))
	p.WaitForLog(`"started"`)
	s.processes = append(s.processes, p)
	s.links = append(s.links, []*harness.Proxy{link})
}

func (s *chaosRun) startCluster() {
	natsServers := s.NewNATS(3, func(i int) string {
		s.disks = append(s.disks, disk{path: s.MountTmpfs(fmt.Sprint("disk", i), "64m")})
		return s.disks[i].path
	})
	for i, server := range natsServers.Servers {
		s.disks[i].server = server
		s.processes = append(s.processes, server)
	}
	for i := range 6 {
		var links []*harness.Proxy
		var addresses []string
		for _, address := range natsServers.Addresses {
			links = append(links, s.NewProxy(address, 0))
			addresses = append(addresses, links[len(links)-1].Address)
		}
		s.links = append(s.links, links)
		if i < 4 {
			s.startProxiedService(deploy.Worker, "worker", "--nats-url", strings.Join(addresses, ","))
		} else {
			s.startProxiedService(deploy.Publisher, "publisher", "--nats-url", strings.Join(addresses, ","))
		}
	}
	s.js = natsServers.Connect()
	s.audit = harness.NewCountersignCommand("", "audit", "--nats-url", natsServers.URL())
}

func (s *chaosRun) startRun() {
	stateDir := s.MountTmpfs("disk", "64m")
	s.disks = []disk{{path: stateDir}}
	s.startProxiedService(deploy.AllInOne, "run", "--state-dir", stateDir)
	s.processes = append(s.processes, s.processes[1], s.processes[1]) // triples its probability of selection
	conn := harness.ConnectStateDir(stateDir)
	s.AddCleanup(conn.Close)
	s.js = harness.Must(jetstream.New(conn))
	s.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
}

// createNextCSR creates the next CSR. It ignores errors, which are expected while the API server is down.
func (s *chaosRun) createNextCSR(fakeKubelet *harness.FakeKubelet) {
	s.loadMutex.Lock()
	defer s.loadMutex.Unlock()
	i := int(s.csrCount.Add(1))
	node := sample.NewNumberedNode("n", i)
	_ = harness.CatchFailure(func() {
		request := fakeKubelet.RegisterNode(node).NewServingRequest()
		switch request.Name = fmt.Sprint("bad-", i); i % 8 {
		case 0:
			request.CA = true
		case 1:
			request.IPs = []string{"192.0.2.1"}
		case 2:
			request = node.NewBootstrapRequest()
			request.Name = fmt.Sprint("bad-", i)
			request.Requester = fmt.Sprint("system:bootstrap:", i)
		case 3:
			request = node.NewRenewalRequest()
			request.Name = fmt.Sprint("renewal-", i)
		default:
			harness.Must(fakeKubelet.RequestCertificate(node, fmt.Sprint("serving-", i)))
			return
		}
		s.SubmitCSR(request)
	})
}

func (s *chaosRun) injectFaults() {
	fakeKubelet := harness.NewFakeKubelet(s.Cluster, "")
	loadCtx, stop := context.WithCancel(s.Ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		wait.RunPeriodically(loadCtx, 80*time.Millisecond, func() { s.createNextCSR(fakeKubelet) })
	}()
	defer func() { stop(); <-stopped }()
	var order []int
	for range *faultCount {
		if len(order) == 0 {
			order = s.random.Perm(len(s.faults))
		}
		s.sleepRandomDuration(time.Second)
		s.t.Log(time.Now().Format("15:04:05.000"), s.faults[order[0]]())
		order = order[1:]
	}
	s.WaitUntil("at least 3 valid and 3 invalid CSRs", func() bool {
		all := s.ListCSRs()
		invalidCount := len(slices.DeleteFunc(slices.Clone(all), isValidCSR))
		return invalidCount >= 3 && len(all)-invalidCount >= 3
	})
	stop()
	<-stopped

	s.waitForInvariants()
	if len(s.replicas) > 0 {
		s.waitForReplication()
	}
	s.t.Logf("%d CSRs, %d outcomes", len(s.ListCSRs()), len(s.readRecord()))
}

// restartExitedProcesses restarts each process that has exited, as happens if a server is down at startup. It fails the
// test if a process panicked.
func (s *chaosRun) restartExitedProcesses() {
	for _, p := range s.processes {
		if p.HasExited() {
			if log := p.ReadLog(); strings.Contains(log, "panic:") && !strings.HasPrefix(p.Name, "nats") {
				s.t.Fatalf("%s panicked: %s", p.Name, log[strings.Index(log, "panic:"):])
			}
			p.Restart()
		}
	}
}

func (s *chaosRun) waitForInvariants() {
	s.WaitFor("the record invariants to hold", func() error {
		s.restartExitedProcesses()
		return harness.CheckInvariants(s.ListCSRs(), s.readRecord(), func(csr *kube.CSR) harness.Expectation {
			_, number, _ := strings.Cut(csr.Name, "-")
			return harness.Expectation{
				Valid: isValidCSR(csr), DecisionLost: harness.Must(strconv.ParseInt(number, 10, 64)) <= s.lostCount,
				Merged: len(s.replicas) > 0,
			}
		})
	})
}

// sleepRandomDuration sleeps for a random duration below maxDuration, which sets the length of a fault or the interval
// between two.
func (s *chaosRun) sleepRandomDuration(maxDuration time.Duration) {
	wait.Sleep(s.Ctx, time.Duration(s.random.Int64N(int64(maxDuration))))
}

func pickRandomElement[T any](s *chaosRun, candidates []T) T {
	return candidates[s.random.IntN(len(candidates))]
}

func (s *chaosRun) killProcess() string {
	p := pickRandomElement(s, s.processes)
	p.Kill()
	s.sleepRandomDuration(2 * time.Second)
	p.Restart()
	return "killed " + p.Name
}

func (s *chaosRun) pauseProcess() string {
	p := pickRandomElement(s, s.processes)
	p.Signal(syscall.SIGSTOP)
	s.sleepRandomDuration(7 * time.Second)
	p.Signal(syscall.SIGCONT)
	return "paused " + p.Name
}

func (s *chaosRun) restartAPIServer() string {
	s.APIServer.Restart()
	s.WaitForReady()
	return "restarted the API server"
}

func (s *chaosRun) interruptLink() string {
	index := s.random.IntN(len(s.links))
	inject := pickRandomElement(s, []func(*harness.Proxy){(*harness.Proxy).Disconnect, (*harness.Proxy).Pause})
	for _, relay := range s.links[index] {
		inject(relay)
		defer relay.Resume()
	}
	s.sleepRandomDuration(5 * time.Second)
	return fmt.Sprint("disconnected or paused link ", index)
}

// callWithTimeout calls a NATS server with a timeout, because an earlier fault may have left it unresponsive.
func (s *chaosRun) callWithTimeout(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.Ctx, 5*time.Second)
	defer cancel()
	return call(ctx)
}

func (s *chaosRun) deleteStream() string {
	name := pickRandomElement(s, []string{"OUTCOMES", "OBSERVED"})
	err := s.callWithTimeout(func(ctx context.Context) error { return s.js.DeleteStream(ctx, name) })
	// On the embedded server OUTCOMES is only a feed, so its deletion loses no decision.
	if name == "OUTCOMES" && s.disks[0].server != nil {
		// A deletion that timed out may still complete.
		s.lostCount = s.csrCount.Load()
		if err != nil {
			s.lostCount += 100
		}
	}
	return fmt.Sprint("deleted stream ", name, ": ", err)
}

func (s *chaosRun) deleteConsumer() string {
	name := pickRandomElement(s, []string{"decide", "follow"})
	return fmt.Sprint("deleted consumer ", name, ": ", s.callWithTimeout(func(ctx context.Context) error {
		return s.js.DeleteConsumer(ctx, "OBSERVED", name)
	}))
}

func (s *chaosRun) fillDisk() string {
	d := pickRandomElement(s, s.disks)
	filler := filepath.Join(d.path, "filler")
	_ = os.WriteFile(filler, make([]byte, 64<<20), 0o600)
	s.sleepRandomDuration(4 * time.Second)
	harness.CheckError(os.Remove(filler))
	if d.server != nil {
		d.server.Restart()
	}
	return "filled " + filepath.Base(d.path)
}

func (s *chaosRun) forgeMessages() string {
	csrs := slices.DeleteFunc(s.ListCSRs(), isValidCSR)
	// Use a separate generator: the CSR count varies between runs, and must not affect the seed's fault sequence.
	random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
	for i, csr := range csrs {
		o := csr.Observation()
		o.Change = []events.Change{events.CSRPending, events.CSRApproved, events.CSRIssued,
			events.CSRDeleted}[random.IntN(4)]
		o.CSR.Version <<= random.IntN(3) * 20
		body := harness.Must(json.Marshal(o))
		if i%4 == 0 {
			body[random.IntN(len(body))] = byte(random.IntN(256))
		}
		_ = s.js.Conn().Publish(fmt.Sprint("countersign.observed.service.", []string{"decide", "follow"}[i%2],
			".forged.", i), body)
	}
	return fmt.Sprint("forged ", len(csrs), " messages")
}
