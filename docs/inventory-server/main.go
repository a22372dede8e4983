// Command inventory-server is an example of the endpoint in docs/inventory.md. It serves the machines in a JSON file,
// which it reads for each request.
//
//	go run ./docs/inventory-server -machines machines.json -token-file token -cert tls.crt -key tls.key
package main

import (
	"crypto/subtle"
	"encoding/json/v2"
	"flag"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
)

type machine struct {
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	Addresses []string  `json:"addresses"`
	Deleting  bool      `json:"deleting,omitzero"`
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8443", "listen address")
	machinesFile := flag.String("machines", "machines.json", "JSON file with a list of machines")
	tokenFile := flag.String("token-file", "token", "file with the expected bearer token")
	certFile := flag.String("cert", "tls.crt", "serving certificate")
	keyFile := flag.String("key", "tls.key", "private key")
	flag.Parse()

	token, err := os.ReadFile(*tokenFile)
	if err != nil {
		log.Fatal(err)
	}
	authorization := []byte("Bearer " + strings.TrimSpace(string(token)))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /nodes/{name}", func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), authorization) != 1 {
			http.Error(w, "invalid token", http.StatusUnauthorized)
			return
		}
		serveMachine(w, r, *machinesFile)
	})
	server := &http.Server{Addr: *listen, Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServeTLS(*certFile, *keyFile))
}

func serveMachine(w http.ResponseWriter, r *http.Request, machinesFile string) {
	var machines []machine
	text, err := os.ReadFile(machinesFile)
	if err == nil {
		err = json.Unmarshal(text, &machines)
	}
	if err != nil {
		// Status 404 would mean that the machine does not exist. Countersign retries after status 500.
		log.Print(err)
		http.Error(w, "cannot read the machines", http.StatusInternalServerError)
		return
	}
	index := slices.IndexFunc(machines, func(m machine) bool { return m.Name == r.PathValue("name") })
	if index < 0 {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if err := json.MarshalWrite(w, machines[index]); err != nil {
		log.Print(err)
	}
}
