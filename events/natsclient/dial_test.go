package natsclient

import (
	"net/url"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
)

func TestServerStringOmitsCredentials(t *testing.T) {
	const expected = "a:1,b:2,c:3"
	if actual := (Server{URL: "nats://u:p@a:1, tls://token@b:2,u:p@c:3"}).String(); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestValidateVersionRejectsFaultyBatches(t *testing.T) {
	for version, isSupported := range map[string]bool{
		"2.11.9": false, "2.12.13": false, "2.12.14": true, "2.14.0": false, "2.14.3": false, "2.14.4": true,
	} {
		if err := validateVersion(version); (err == nil) != isSupported {
			t.Errorf("version %s: got %v, expected support: %t", version, err, isSupported)
		}
	}
}

func TestSingleLeafServerGetsOneReplica(t *testing.T) {
	hub := sample.Must(url.Parse("nats://127.0.0.1:1"))
	leaf := sample.Must(server.NewServer(&server.Options{
		ServerName: "edge", DontListen: true, NoSigs: true,
		LeafNode: server.LeafNodeOpts{Remotes: []*server.RemoteLeafOpts{{URLs: []*url.URL{hub}, Disabled: true}}},
	}))
	leaf.Start()
	defer leaf.Shutdown()
	conn := sample.Must(Connect("", zerolog.Nop(), nats.InProcessServer(leaf)))
	defer conn.Close()
	replicas := NewClient(conn, events.Names{}).NewStreamConfig("S", "s", "").Replicas
	if conn.ConnectedClusterName() != "edge" || replicas != 1 {
		t.Errorf("%d replicas in cluster %q, expected 1 in edge", replicas, conn.ConnectedClusterName())
	}
}
