package record_test

import (
	"testing"
	"time"

	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func TestGapMonitorRecordsDowntimeButNotClockSteps(t *testing.T) {
	for _, test := range []struct {
		name, bootID      string
		elapsed, wallStep time.Duration
		expectedGapCount  int
	}{
		{"short downtime", "first", 55 * time.Minute, 55 * time.Minute, 0},
		{"long downtime", "first", 65 * time.Minute, 65 * time.Minute, 1},
		{"clock step", "first", time.Minute, 48 * time.Hour, 0},
		{"long downtime with a reboot", "second", 0, 65 * time.Minute, 1},
	} {
		fake.Run(t, func(t *testing.T, c *fake.Cluster) {
			storage := c.OpenStorage()
			now := queue.Heartbeat{Time: time.Now(), BootID: "first"}
			monitor := record.GapMonitor{
				Record: storage.Record, Queue: storage.Queue, NewHeartbeat: func() queue.Heartbeat { return now },
			}
			assertEqual(t, "first heartbeat", monitor.UpdateHeartbeat(t.Context()), nil)
			now = queue.Heartbeat{Time: now.Time.Add(test.wallStep), BootID: test.bootID, Uptime: test.elapsed}
			assertEqual(t, "second heartbeat", monitor.UpdateHeartbeat(t.Context()), nil)
			gaps := sample.Must(newRecord(t, storage.Record).FindGaps(t.Context()))
			assertEqual(t, test.name, len(gaps.Open), test.expectedGapCount)
		})
	}
}
