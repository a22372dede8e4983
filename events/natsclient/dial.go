// Package natsclient has the JetStream client code that the queue, the record and the feed share: connecting,
// provisioning a stream, and reading one without a consumer.
package natsclient

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/countersign/countersign/events/wait"
)

// Server is the address and the credentials of an external NATS server. The File fields are paths.
type Server struct {
	URL                       string
	User, Password, Token     string
	CredsFile, NKeyFile       string
	CAFile, CertFile, KeyFile string
}

// String returns the server's addresses without credentials.
func (s Server) String() string {
	var hosts []string
	for address := range strings.SplitSeq(s.URL, ",") {
		address = strings.TrimSpace(address)
		if u, err := url.Parse(address); err == nil && u.Host != "" {
			address = u.Host
		}
		hosts = append(hosts, address[strings.LastIndexByte(address, '@')+1:])
	}
	return strings.Join(hosts, ",")
}

// Dial connects to an external server. Once connected, it reconnects indefinitely.
func Dial(s Server, log zerolog.Logger) (*nats.Conn, error) {
	options := []nats.Option{nats.UserInfo(s.User, s.Password), nats.Token(s.Token)}
	if s.CredsFile != "" {
		options = append(options, nats.UserCredentials(s.CredsFile))
	}
	if s.CAFile != "" {
		options = append(options, nats.RootCAs(s.CAFile))
	}
	if s.CertFile != "" {
		options = append(options, nats.ClientCert(s.CertFile, s.KeyFile))
	}
	if s.NKeyFile != "" {
		option, err := nats.NkeyOptionFromSeed(s.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("--nats-nkey: %w", err)
		}
		options = append(options, option)
	}
	conn, err := Connect(s.URL, log, options...)
	// The client reports only its last attempt, so a stopped server can hide another's rejection of the credentials.
	isRejectedBy := func(address string) bool {
		single, err := nats.Connect(address, options...)
		single.Close()
		return errors.Is(err, nats.ErrAuthorization)
	}
	if errors.Is(err, nats.ErrAuthorization) ||
		errors.Is(err, nats.ErrNoServers) && slices.ContainsFunc(strings.Split(s.URL, ","), isRejectedBy) {
		return nil, fmt.Errorf("NATS at %s rejected the credentials: check --nats-user, --nats-creds, --nats-nkey or "+
			"--nats-token", s)
	} else if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", s, err)
	}
	return conn, nil
}

// Connect opens a connection with Countersign's reconnect and ping settings.
func Connect(address string, log zerolog.Logger, options ...nats.Option) (*nats.Conn, error) {
	reconnect := wait.Backoff{Initial: 50 * time.Millisecond, Max: time.Second}
	conn, err := nats.Connect(address, append([]nats.Option{
		nats.Name("countersign"),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.CustomReconnectDelay(reconnect.Delay),
		// Without a buffer a publish fails immediately, and cannot arrive after its caller has timed out.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(3),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn().Err(err).Msg("NATS connection lost; reconnecting")
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info().Msg("reconnected to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Warn().Err(err).Msg("NATS error")
		}),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	if err := validateVersion(conn.ConnectedServerVersion()); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// validateVersion rejects servers whose atomic batches mishandle expected sequence numbers, and so can
// store an outcome twice.
func validateVersion(text string) error {
	v, err := version.ParseGeneric(text)
	isBefore := func(other string) bool { return v.LessThan(version.MustParseGeneric(other)) }
	if err == nil && (isBefore("2.12.14") || !isBefore("2.14.0") && isBefore("2.14.4")) {
		return fmt.Errorf("unsupported nats-server version %s: expected 2.12.14 or a later 2.12, or 2.14.4 or newer", v)
	}
	return nil
}

// DialerFunc adapts a function to nats.InProcessServer, which accepts any established connection.
type DialerFunc func() (net.Conn, error)

// InProcessConn calls f.
func (f DialerFunc) InProcessConn() (net.Conn, error) { return f() }
