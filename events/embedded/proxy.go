package embedded

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/countersign/countersign/events/wait"
)

// startProxy connects each accepted connection to one from dial. stop closes them all, and waits for the goroutines.
func startProxy(listener net.Listener, dial func(accepted net.Conn) (net.Conn, error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for failureCount := 0; ctx.Err() == nil; {
			client, err := listener.Accept()
			if err != nil { // usually too many open files
				failureCount++
				wait.Sleep(ctx, wait.Backoff{Initial: 5 * time.Millisecond, Max: time.Second}.Delay(failureCount))
				continue
			}
			failureCount = 0
			running.Go(func() {
				defer context.AfterFunc(ctx, func() { _ = client.Close() })()
				server, err := dial(client)
				if err != nil {
					_ = client.Close()
					return
				}
				running.Go(func() { copyAndClose(server, client) })
				copyAndClose(client, server)
			})
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		running.Wait()
	}
}

func copyAndClose(destination, source net.Conn) {
	_, _ = io.Copy(destination, source)
	_ = destination.Close()
}
