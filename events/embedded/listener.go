package embedded

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/crypto/bcrypt"

	"github.com/countersign/countersign/events"
)

// AuditUser is the user of the read-only listener.
const AuditUser = "auditor"

// Listener is the embedded server's only network endpoint. It is authenticated and read-only.
type Listener struct {
	Address, Password string
	// Certificates are for TLS, which is required except from loopback, where port-forward connects.
	Certificates []tls.Certificate
}

// IsLoopback reports whether only this machine can reach the listener.
func (l *Listener) IsLoopback() bool {
	host, _, _ := net.SplitHostPort(l.Address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// listAuditRequests returns the JetStream API subjects that an auditor may use.
func listAuditRequests(n events.Names) []string {
	var requests []string
	for _, stream := range []string{n.OutcomesStream(), n.ObservedStream(), n.UnhandledStream()} {
		requests = append(requests, "API.STREAM.INFO."+stream, "API.DIRECT.GET."+stream,
			"API.CONSUMER.INFO."+stream+".*")
	}
	return append(requests, "API.CONSUMER.MSG.NEXT."+n.OutcomesStream()+".*", "ACK."+n.OutcomesStream()+".>",
		// The newer ack subject format starts with a domain and an account. This pattern has too many tokens to match
		// another stream's ack subject in the older format.
		"ACK.*.*."+n.OutcomesStream()+".*.*.*.*.*.>")
}

const ownerUser = "countersign"

// configureAccounts allows only the auditor to connect over the network. It has a separate account, because in the
// streams' account a reader could write to a stream by using its subject as the reply subject.
//
// The streams stay in the default account, so that a state directory opens the same with or without a listener.
func (l *Listener) configureAccounts(o *server.Options) error {
	_, port, _ := net.SplitHostPort(l.Address)
	if number, _ := strconv.Atoi(port); number < 1 {
		return fmt.Errorf("invalid --audit-listen %q: expected HOST:PORT", l.Address)
	}
	o.Host = "127.0.0.1" // clients connect through dialForClient
	o.Port = server.RANDOM_PORT
	o.DontListen = false
	if len(l.Certificates) > 0 {
		o.TLSConfig = &tls.Config{Certificates: l.Certificates, MinVersion: tls.VersionTLS12}
		o.AllowNonTLS = true
		o.TLSTimeout = 2
	}
	audit := server.NewAccount("AUDIT")
	o.Accounts = []*server.Account{audit}
	o.NoAuthUser = ownerUser
	// The password is random and long, so the hash need not be slow. The server logs a warning for a
	// plaintext password.
	hash, err := bcrypt.GenerateFromPassword([]byte(l.Password), bcrypt.MinCost)
	o.Users = []*server.User{
		{Username: ownerUser, AllowedConnectionTypes: map[string]struct{}{"IN_PROCESS": {}}},
		{Username: AuditUser, Password: string(hash), Account: audit, Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: []string{auditPrefix + ">"}},
		}},
	}
	return err
}

// The server rejects $JS.API requests in an account without JetStream. So the auditor's requests are mapped to this
// prefix, and imported under it.
const auditPrefix = "record."

// listen exports the read-only requests to the auditor's account on a running server, and then accepts clients.
func (l *Listener) listen(s *instance, names events.Names) error {
	audit, err := s.LookupAccount("AUDIT")
	if err != nil {
		return err
	}
	err = errors.Join(s.GlobalAccount().EnableJetStream(nil, nil),
		s.GlobalAccount().AddServiceExport(QuerySubject, []*server.Account{audit}),
		audit.AddServiceImport(s.GlobalAccount(), QuerySubject, QuerySubject))
	for _, request := range listAuditRequests(names) {
		err = errors.Join(err,
			s.GlobalAccount().AddServiceExportWithResponse("$JS."+request, server.Streamed, []*server.Account{audit}),
			audit.AddServiceImport(s.GlobalAccount(), auditPrefix+request, "$JS."+request),
			audit.AddMapping("$JS."+request, auditPrefix+numberWildcards(request)))
	}
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", l.Address)
	if err != nil {
		return err
	}
	inner := s.Addr().String()
	s.closers = append(s.closers,
		startProxy(listener, func(client net.Conn) (net.Conn, error) { return dialForClient(client, inner) }))
	return nil
}

func numberWildcards(subject string) string {
	for n := 1; strings.Contains(subject, "*"); n++ {
		subject = strings.Replace(subject, "*", fmt.Sprintf("{{wildcard(%d)}}", n), 1)
	}
	return subject
}

// dialForClient connects to the server for client. The server cannot require TLS for only some clients. So for a
// non-loopback client this rewrites the server's INFO message to require TLS, and continues only if a handshake starts.
func dialForClient(client net.Conn, address string) (net.Conn, error) {
	inner, err := net.Dial("tcp", address)
	if err != nil || client.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() {
		return inner, err
	}
	const handshakeRecord = 0x16
	greeting, err := bufio.NewReader(inner).ReadString('\n')
	first := make([]byte, 4) // the server detects TLS from these bytes
	if err == nil {
		_ = client.SetDeadline(time.Now().Add(5 * time.Second))
		_, err = io.WriteString(client, strings.Replace(greeting, "{", `{"tls_required":true,`, 1))
	}
	if err == nil {
		_, err = io.ReadFull(client, first)
	}
	if err == nil && first[0] != handshakeRecord {
		err = errors.New("audit listener requires TLS")
	}
	if err == nil {
		_, err = inner.Write(first)
	}
	if err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	return inner, client.SetDeadline(time.Time{})
}
