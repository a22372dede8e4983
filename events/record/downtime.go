package record

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
)

// csrLifetime is how long the cluster retains a signed CSR.
const csrLifetime = time.Hour

// GapMonitor records downtime as a gap, and exports the number of open gaps.
type GapMonitor struct {
	Record *Appender
	Queue  *queue.Queue
	// NewHeartbeat returns the current time.
	NewHeartbeat func() queue.Heartbeat
	// CheckWatching returns an error while CSRs are not being watched.
	CheckWatching func() error
	Metrics       prometheus.Registerer
	Log           zerolog.Logger
}

// UpdateHeartbeat stores a heartbeat. If the previous one is older than csrLifetime, it first records a gap.
func (m *GapMonitor) UpdateHeartbeat(ctx context.Context) error {
	now := m.NewHeartbeat()
	previous, err := m.Queue.GetHeartbeat(ctx)
	if elapsed := now.Sub(previous); !previous.Time.IsZero() && elapsed > csrLifetime {
		err = m.Record.AppendGap(ctx, events.Gap{
			Cause: events.GapDowntime, From: previous.Time, Until: previous.Time.Add(elapsed - csrLifetime),
			Detail: "no process was recording, and the cluster has since deleted the CSRs that others approved",
		})
	}
	if err != nil {
		return err
	}
	return m.Queue.SetHeartbeat(ctx, now)
}

// Run updates the heartbeat and the metric until ctx ends.
func (m *GapMonitor) Run(ctx context.Context) {
	gauge := promauto.With(m.Metrics).NewGauge(prometheus.GaugeOpts{
		Name: "countersign_record_gaps", Help: "Open gaps: periods in which outcomes may be missing from the record.",
	})
	log := m.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	var lastHeartbeat time.Time
	source := &Source{Reader: m.Record, Description: "the record"}
	wait.RunPeriodically(ctx, 2*time.Second, func() {
		err := source.Refresh(ctx)
		if time.Since(lastHeartbeat) > time.Minute && err == nil && m.CheckWatching() == nil &&
			m.Record.CheckWritable() == nil {
			if err = m.UpdateHeartbeat(ctx); err == nil {
				lastHeartbeat = time.Now()
			}
		}
		var gaps *Gaps
		if err == nil {
			gaps, err = (&Record{Sources: []*Source{source}}).FindGaps(ctx)
		}
		if err == nil {
			gauge.Set(float64(len(gaps.Open)))
		} else if ctx.Err() == nil {
			log.Warn().Err(err).Msg("gap check failed; retrying")
		}
	})
}
