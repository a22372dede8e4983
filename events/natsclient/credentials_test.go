package natsclient

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/test/sample"
)

func TestDialReportsRejectedCredentialsWhileOneServerIsDown(t *testing.T) {
	running := sample.Must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, Username: "user", Password: "right", NoSigs: true,
	}))
	running.Start()
	defer running.WaitForShutdown()
	defer running.Shutdown()
	if !running.ReadyForConnections(time.Minute) {
		t.Fatal("NATS server did not start")
	}
	stopped := sample.Must(net.Listen("tcp", "127.0.0.1:0"))
	_ = stopped.Close()
	target := Server{URL: running.ClientURL() + ",nats://" + stopped.Addr().String(), User: "user", Password: "wrong"}
	for range 20 { // the client shuffles the addresses
		if _, err := Dial(target, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), "--nats-user") {
			t.Fatalf("error is %v, expected one that names --nats-user", err)
		}
	}
}
