package main

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/countersign/countersign/cmd/internal/service"
	"github.com/countersign/countersign/events/health"
	"github.com/countersign/countersign/events/record"
)

// postFlags make audit send outcomes to an HTTP endpoint instead of printing them.
type postFlags struct {
	sink   record.Sink
	listen string
	// failure is the reason why delivery is failing, or nil.
	failure atomic.Pointer[error]
}

func (p *postFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.sink.URL, "post", "", "send each outcome to this `URL` as a CloudEvent, at least once")
	flags.StringVar(&p.sink.TokenFile, "post-token-file", "", "a `file` with a bearer token for --post")
	flags.StringVar(&p.listen, "listen", "", "with --post, a `host:port` for /metrics, /healthz and /readyz")
}

// startPoster sets the tail's output if --post is set. stop must be called even after an error.
func (p *postFlags) startPoster(cmd *cobra.Command, tail *record.Tail, follow bool) (stop func(), err error) {
	if !isFlagSet(cmd.Flags(), "post") {
		if cmd.Flags().Changed("post-token-file") || cmd.Flags().Changed("listen") {
			err = errors.New("--post-token-file and --listen require --post")
		}
		return func() {}, err
	}
	metrics, stop, err := service.ServeMetrics(p.listen)
	if err != nil {
		return func() {}, err
	}
	p.failure.Store(new(error))
	health.Gauge(metrics, "posting", "0 while the record is unreadable or the sink rejects an outcome.",
		func() error { return *p.failure.Load() })
	posted := promauto.With(metrics).NewCounter(prometheus.CounterOpts{
		Name: "countersign_posted_total", Help: "Outcomes that the sink has accepted.",
	})
	tail.SlowOutput = true
	tail.OnPass = func(err error) { p.failure.Store(&err) }
	p.sink.OnAttempt = func(err error) {
		if previous := *p.failure.Swap(&err); err == nil {
			posted.Inc()
		} else if previous == nil || previous.Error() != err.Error() {
			printWarning(cmd, err)
		}
	}
	if !follow {
		p.sink.RetryTimeout = 2 * time.Minute
	}
	tail.Output, err = record.NewPoster(cmd.Context(), p.sink)
	return stop, err
}
