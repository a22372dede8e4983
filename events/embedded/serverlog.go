package embedded

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
)

// serverLog adapts the embedded server's logger to zerolog. Notices are mostly the start-up banner, so they are debug.
type serverLog struct {
	log   zerolog.Logger
	fatal atomic.Pointer[string]
}

func (l *serverLog) writeEvent(e *zerolog.Event, format string, args []any) {
	e.MsgFunc(func() string { return events.QuoteUnprintable(fmt.Sprintf(format, args...)) })
}

func (l *serverLog) Tracef(format string, args ...any)  { l.writeEvent(l.log.Trace(), format, args) }
func (l *serverLog) Debugf(format string, args ...any)  { l.writeEvent(l.log.Trace(), format, args) }
func (l *serverLog) Noticef(format string, args ...any) { l.writeEvent(l.log.Debug(), format, args) }
func (l *serverLog) Errorf(format string, args ...any)  { l.writeEvent(l.log.Error(), format, args) }

// Warnf drops a false positive: the server reports the in-process user, which has no password, as having a plaintext
// password.
func (l *serverLog) Warnf(format string, args ...any) {
	if !strings.HasPrefix(format, "Plaintext passwords") {
		l.writeEvent(l.log.Warn(), format, args)
	}
}

// Fatalf stores the message, because the server's Start returns no error.
func (l *serverLog) Fatalf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	l.fatal.Store(&text)
}
