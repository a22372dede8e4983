// Command bench measures Countersign, kube-controller-manager and the API server's maximum rate in one run, and writes
// the figures in the README and docs.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/test/harness"
)

var (
	rounds = flag.Int("rounds", 3, "number of runs of each measurement; comparisons have two more")
	only   = flag.String("only", "", "comma-separated benchmarks to run, without updating the docs")
)

// bench is one benchmark's cluster and results.
type bench struct {
	*harness.Cluster
	report *report
}

type benchmark struct {
	name string
	run  func(*bench)
}

var benchmarks = []benchmark{
	{"rate", measureRates}, {"latency", measureLatency}, {"size", measureLargeClusters}, {"record", measureRecord},
	{"flood", measureFlood}, {"failover", measureFailover}, {"scale", measureScaling}, {"soak", runSoak},
}

func main() {
	flag.Parse()
	harness.WaitTimeout = 30 * time.Minute // for the copy of a record with millions of outcomes
	names := strings.Split(*only, ",")
	selected := slices.DeleteFunc(benchmarks, func(b benchmark) bool {
		return !slices.Contains(names, b.name) && (*only != "" || b.name == "soak")
	})
	if *only != "" && len(selected) != len(names) {
		fmt.Fprintf(os.Stderr, "-only %q has an unknown benchmark\n", *only)
		os.Exit(2)
	}
	os.Exit(harness.RunMain(harness.BuildNATS, func(ctx context.Context) int {
		harness.AssignPrefix(netip.MustParsePrefix("198.18.0.1/16"))
		results := &report{startTime: time.Now()}
		for _, benchmark := range selected {
			r := harness.New(ctx)
			err := harness.CatchFailure(func() {
				benchmark.run(&bench{r.NewCluster(harness.ClusterOptions{Benchmark: true}), results})
			})
			if err != nil {
				fmt.Fprintf(os.Stderr, "%s\n%s: %v\n", r.TailLogs(), benchmark.name, err)
			}
			r.Close()
			if err != nil || ctx.Err() != nil {
				return 1
			}
		}
		if *only == "" {
			results.writeDocs()
		}
		return 0
	}))
}
