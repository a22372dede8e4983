package harness

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// BuildNATS compiles the nats-server version in go.mod. Call it before isolation, because it may download modules.
func BuildNATS() { BuildProgram("github.com/nats-io/nats-server/v2", "nats-server") }

// NATS is one or more nats-server processes.
type NATS struct {
	Addresses []string
	Servers   []*Process
	harness   *Harness
}

// NewNATS starts size clustered servers with no authentication and fsync on every write. storeDir returns the JetStream
// directory of server i. If it is nil, the stores are in the harness's directory.
func (r *Harness) NewNATS(size int, storeDir func(i int) string) *NATS {
	n := &NATS{harness: r}
	var routes []string
	for range size {
		n.Addresses = append(n.Addresses, AllocateAddress())
		routes = append(routes, AllocateAddress())
	}
	for i, address := range n.Addresses {
		dir := r.Path("nats-" + address)
		if storeDir != nil {
			dir = storeDir(i)
		}
		config := fmt.Sprintf("server_name: n%d\nlisten: %s\njetstream {store_dir: %q, sync_interval: always, "+
			"max_file_store: 100G}\n", i, address, dir)
		if size > 1 {
			config += fmt.Sprintf("cluster {name: test, no_advertise: true, listen: %s, routes: [\"nats://%s\"]}\n",
				routes[i], strings.Join(routes, `", "nats://`))
		}
		n.Servers = append(n.Servers,
			r.StartProcess("nats", NewCommand(GetBuildPath("nats-server"), "-c",
				r.WriteFile("nats-"+address+".conf", config))))
	}
	for _, server := range n.Servers {
		server.WaitForLog("Server is ready")
	}
	return n
}

// URL returns the comma-separated URLs of all servers.
func (n *NATS) URL() string { return "nats://" + strings.Join(n.Addresses, ",nats://") }

// Connect opens a JetStream connection, which is closed with the harness.
func (n *NATS) Connect() jetstream.JetStream {
	conn := Must(nats.Connect(n.URL(), nats.MaxReconnects(-1)))
	n.harness.AddCleanup(conn.Close)
	return Must(jetstream.New(conn))
}
