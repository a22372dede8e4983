package main

import (
	"crypto/rand"
	"fmt"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

type backlog []*certv1.CertificateSigningRequest

func (b *bench) deleteCSRs() {
	harness.CheckError(b.CSRs().DeleteCollection(b.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// createBacklog replaces all CSRs with one for each node.
func (b *bench) createBacklog(nodes []sample.Node, newRequest func(sample.Node) sample.Request) backlog {
	b.deleteCSRs()
	created := make(backlog, len(nodes))
	harness.RunParallel(len(nodes), 32, func(i int) { created[i] = b.SubmitCSR(newRequest(nodes[i])) })
	return created
}

// rateTrial measures an approver on a new backlog in each run.
type rateTrial struct {
	newRequest func(sample.Node) sample.Request
	// start returns the processes that it has started.
	start func(backlog) []*harness.Process

	// rates are measured from the first approval to the last. cpuMillis is per approval, and includes startup.
	rates, cpuMillis series
}

// runRateTrials alternates trials, so that changes in the machine's speed affect all of them.
func (b *bench) runRateTrials(nodes []sample.Node, trials ...*rateTrial) {
	for range getComparisonRounds() {
		for _, trial := range trials {
			pending := b.createBacklog(nodes, trial.newRequest)
			watcher := b.watchApprovals()
			processes := trial.start(pending)
			watcher.waitForCount(len(nodes))
			var cpuTime time.Duration
			for _, process := range processes {
				cpuTime += process.ReadCPUTime()
				process.Kill()
			}
			trial.rates.addSample(float64(len(nodes)) / watcher.last.Sub(watcher.first).Seconds())
			trial.cpuMillis.addSample(1000 * cpuTime.Seconds() / float64(len(nodes)))
		}
	}
}

// startRun starts countersign run, as its service account and with an empty record.
func (b *bench) startRun(address string, args ...string) *harness.Process {
	return b.StartProcess("run",
		b.NewCommandVia(address, deploy.AllInOne, "run", "--state-dir", b.Path(rand.Text())).WithArgs(args...))
}

// startBaseline starts kube-controller-manager's approver. It uses Countersign's service account, so that the API
// server gives both the same priority.
func (b *bench) startBaseline(address string) *harness.Process {
	kubeconfig := b.WriteKubeconfig(address, b.CreateToken(deploy.AllInOne))
	return b.StartProcess("kube-controller-manager", b.NewControllerManagerCommand(kubeconfig, "csrapproving"))
}

// timeCommand returns the duration in seconds of each run of command, whose exit code must not exceed maxExitCode.
func (b *bench) timeCommand(command harness.Command, maxExitCode int) series {
	return repeatTrial(func() float64 {
		return measureSeconds(func() {
			if result := b.TryCommand(command); result.ExitCode < 0 || result.ExitCode > maxExitCode {
				harness.CheckError(fmt.Errorf("%v: exit code %d: %s", command.Args, result.ExitCode, result.Stderr))
			}
		})
	})
}

// waitForVerifiedCount waits until the service at listen has verified count serving certificates.
func (b *bench) waitForVerifiedCount(listen string, count int) {
	b.WaitUntil(fmt.Sprint(count, " verified outcomes"), func() bool {
		time.Sleep(time.Second) // a scrape builds the certificate report, which would load the service
		return harness.SumMetric(listen, `countersign_outcomes_total{kind="serving",type="verified"}`) >= float64(count)
	})
}

func readPeakMiB(p *harness.Process) float64 { return float64(p.ReadProcStatus("VmHWM")) / 1024 }
