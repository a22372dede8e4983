package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"uuid"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

var certificateCount = flag.Int("certificates", 50_000, "number of certificates in the record benchmark")

// writeExport writes copies of template, the outcomes of one certificate, for other nodes. Their times are evenly
// distributed over the last 300 days.
func writeExport(w io.Writer, template []events.Outcome) error {
	const period = 300 * 24 * time.Hour
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for i := range *certificateCount {
		uid := uuid.New().String()
		age := period / time.Duration(*certificateCount) * time.Duration(*certificateCount-i)
		for _, o := range template {
			o.ID = strings.Replace(o.ID, o.Data.UID, uid, 1)
			o.Time = o.Time.Add(-age)
			o.Origins = ""
			o.Data.UID = uid
			o.Data.CSR = "csr-" + uid[:8]
			o.Data.Node = fmt.Sprint("gone-", i)
			if o.Data.Serial != "" {
				o.Data.Serial = fmt.Sprintf("%x", i+1)
			}
			if err := encoder.Encode(&o); err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}

func importExport(b *bench, stateDir string, template []events.Outcome) {
	reader, writer := io.Pipe()
	var writing sync.WaitGroup
	defer writing.Wait()
	defer func() { _ = reader.Close() }()
	writing.Go(func() { writer.CloseWithError(writeExport(writer, template)) })
	command := harness.NewCountersignCommand("", "import", "--state-dir", stateDir)
	command.Stdin = reader
	b.RunCommand(command)
}

func countOutcomes(b *bench, stateDir string) int64 {
	reader := harness.Must(sqlite.OpenFileReader(sqlite.GetPath(stateDir, events.Names{})))
	defer reader.Close()
	return harness.Must(reader.GetInfo(b.Ctx)).Count
}

// measureRecord measures a replica whose record is large, and a new replica that copies it.
func measureRecord(b *bench) {
	kubelet := harness.NewFakeKubelet(b.Cluster, "")
	signer := b.StartControllers("csrsigning")
	replica := harness.NewReplica(b.Cluster, "cp-1", "--record-size", "64Gi")
	harness.Must(kubelet.RequestCertificate(kubelet.RegisterNode(sample.NewNumberedNode("n", 0)), "template"))
	b.waitForVerifiedCount(replica.MetricsAddress, 1)
	signer.Kill()
	replica.Stop()
	audit := replica.NewAuditCommand()
	importExport(b, replica.StateDir, b.ReadOutcomes(audit.WithArgs("--csr", "template")))
	outcomeCount := countOutcomes(b, replica.StateDir)
	fileBytes := harness.Must(os.Stat(sqlite.GetPath(replica.StateDir, events.Names{}))).Size()

	var peakMiB series
	startSeconds := repeatTrial(func() float64 {
		replica.Stop()
		seconds := measureSeconds(func() {
			replica.Restart()
			b.WaitUntil("the certificate metrics", func() bool {
				return harness.SumMetric(replica.MetricsAddress, "countersign_certificates{") > 0
			})
		})
		time.Sleep(15 * time.Second) // allows the feed to be published or validated
		peakMiB.addSample(readPeakMiB(replica.Process))
		return seconds
	})
	title := fmt.Sprintf("A record of %d certificates", *certificateCount)
	b.report.addRow(title, "%.1f KiB of disk for each. From start to certificate metrics: %s. Peak memory: %s",
		float64(fileBytes)/1024/float64(*certificateCount), startSeconds.formatSummary(1, " s"),
		peakMiB.formatSummary(0, " MiB"))
	b.report.addRow("`audit` of that record", "`--node`: %s. `--serial`: %s. `--tail 20`: %s",
		b.timeCommand(audit.WithArgs("--node", "gone-7"), 0).formatSummary(2, " s"),
		b.timeCommand(audit.WithArgs("--serial", "2a"), 0).formatSummary(2, " s"),
		b.timeCommand(audit.WithArgs("--tail", "20"), 0).formatSummary(2, " s"))

	var peer *harness.Replica
	copySeconds := measureSeconds(func() {
		peer = harness.NewReplica(b.Cluster, "cp-2", "--record-size", "64Gi")
		b.WaitUntil("the copy", func() bool { return countOutcomes(b, peer.StateDir) >= outcomeCount })
	})
	b.report.addRow("A new replica copies that record (one run)", "%.0f outcomes a second, with a peak of %.0f MiB",
		float64(outcomeCount)/copySeconds, readPeakMiB(peer.Process))
}
