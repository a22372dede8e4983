package background

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestStopWaitsForTasksAndRejectsNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := NewGroup(t.Context())
		exited := false
		group.Go(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Minute)
			exited = true
		})
		group.Stop()
		if !exited {
			t.Error("Stop returned before the task exited")
		}
		if group.Go(func(context.Context) { t.Error("a task ran after Stop") }) {
			t.Error("Go returned true after Stop")
		}
	})
}
