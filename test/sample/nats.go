package sample

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// StartNATS starts a JetStream server that accepts only in-process connections, and stops it when the test ends.
func StartNATS(t *testing.T) *server.Server {
	t.Helper()
	s := Must(server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 1 << 40,
	}))
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	return s
}
