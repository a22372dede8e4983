package embedded

import (
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// exhaustedListener has no file descriptors left.
type exhaustedListener struct {
	net.Listener
	acceptCount atomic.Int32
}

func (l *exhaustedListener) Accept() (net.Conn, error) {
	l.acceptCount.Add(1)
	return nil, syscall.EMFILE
}

func (l *exhaustedListener) Close() error { return nil }

func TestProxyBacksOffAfterAcceptErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := &exhaustedListener{}
		stop := startProxy(listener, nil)
		time.Sleep(time.Minute)
		stop()
		if count := listener.acceptCount.Load(); count < 50 || count > 100 {
			t.Errorf("%d accepts in a minute, expected 50 to 100", count)
		}
	})
}

func TestHealthCheckIgnoresConnectionTimeout(t *testing.T) {
	for errorType, expectRestart := range map[server.HealthZErrorType]bool{
		server.HealthzErrorConn: false, server.HealthzErrorStream: true, server.HealthzErrorJetStream: true,
	} {
		err := findStoreError(&server.HealthStatus{Errors: []server.HealthzError{{Type: errorType, Error: "failed"}}})
		if (err != nil) != expectRestart {
			t.Errorf("%s: error %v, expected a restart: %t", errorType, err, expectRestart)
		}
	}
}
