package fake

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/inventory"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// InventoryToken is the initial content of Inventory.TokenFile.
const InventoryToken = "s3cret-inventory-token"

// Inventory is an in-memory HTTPS inventory.
type Inventory struct {
	TokenFile, CAFile string

	server   *httptest.Server
	mu       sync.Mutex
	machines map[string]inventoryMachine
	requests []string
	handler  http.HandlerFunc
}

type inventoryMachine struct {
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	Addresses []string  `json:"addresses"`
}

// StartInventory starts an empty Inventory, which runs until the test ends.
func (c *Cluster) StartInventory() *Inventory {
	directory := c.t.TempDir()
	i := &Inventory{
		TokenFile: filepath.Join(directory, "token"), CAFile: filepath.Join(directory, "ca.crt"),
		machines: map[string]inventoryMachine{},
	}
	i.server = httptest.NewTestServer(c.t, http.HandlerFunc(i.serveRequest))
	i.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	i.server.Client() // starts the server
	for name, text := range map[string][]byte{
		i.TokenFile: []byte(InventoryToken + "\n"), i.CAFile: encodePEM(i.server.Certificate()),
	} {
		if err := os.WriteFile(name, text, 0o600); err != nil {
			c.t.Fatal(err)
		}
	}
	return i
}

// NewOptions returns options whose policy uses the Inventory. extraYAML is appended to the policy, so it can start with
// further keys of the inventory section, indented by two spaces.
func (i *Inventory) NewOptions(extraYAML string) evaluate.Options {
	text := fmt.Sprintf("version: 1\ninventory:\n  url: https://example.com/nodes/\n  caFile: %s\n  tokenFile: %s\n%s",
		i.CAFile, i.TokenFile, extraYAML)
	return evaluate.Options{
		Policy: sample.Must(policyfile.Parse("p", []byte(text))), Inventory: inventory.Options{Dialer: i.dialServer},
	}
}

func (i *Inventory) dialServer(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := i.server.Client().Transport.(*http.Transport).DialTLSContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn.(*tls.Conn).NetConn(), nil
}

// SetMachine sets the addresses of node's machine. A new machine's creation time is now.
func (i *Inventory) SetMachine(node string, addresses ...string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	machine, exists := i.machines[node]
	if !exists {
		machine = inventoryMachine{Name: node, Created: time.Now()}
	}
	machine.Addresses = append([]string{}, addresses...)
	i.machines[node] = machine
}

// SetHandler replaces the handler of every request. A nil handler restores the default.
func (i *Inventory) SetHandler(handler http.HandlerFunc) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.handler = handler
}

// ListRequests returns the request URI of each request so far.
func (i *Inventory) ListRequests() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.requests)
}

func (i *Inventory) serveRequest(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	i.requests = append(i.requests, r.RequestURI)
	machine, exists := i.machines[path.Base(r.URL.Path)]
	handler := i.handler
	i.mu.Unlock()
	switch {
	case handler != nil:
		handler(w, r)
	case r.Header.Get("Authorization") != "Bearer "+InventoryToken:
		w.WriteHeader(http.StatusUnauthorized)
	case !exists:
		w.WriteHeader(http.StatusNotFound)
	default:
		_ = json.NewEncoder(w).Encode(machine)
	}
}
