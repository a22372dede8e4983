package record

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/countersign/countersign/events/bearer"
	"github.com/countersign/countersign/events/wait"
)

// Sink is an HTTP endpoint that receives CloudEvents.
type Sink struct {
	URL string
	// TokenFile, if set, has a bearer token. It is read for each request, so it can be rotated.
	TokenFile string
	// RetryTimeout bounds the retries of one outcome. With 0 they are unbounded, even if the sink rejects it.
	RetryTimeout time.Duration
	// OnAttempt is called with the result of each attempt.
	OnAttempt func(error)
}

// NewPoster returns a Writer whose Write blocks until the sink has accepted the outcome.
func NewPoster(ctx context.Context, sink Sink) (Writer, error) {
	target, err := url.Parse(sink.URL)
	if err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
		// The URL may contain a secret, so the error omits it.
		return nil, errors.New("--post must be an http:// or https:// URL")
	}
	local := target.Hostname() == "localhost" || net.ParseIP(target.Hostname()).IsLoopback()
	if (sink.TokenFile != "" || target.User != nil) && target.Scheme == "http" && !local {
		return nil, errors.New("--post must be an https:// URL, because the credential would be sent unencrypted")
	}
	p := &poster{Sink: sink, ctx: ctx, host: target.Host, client: http.Client{
		Timeout:       30 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	_, err = p.readToken()
	return p, err
}

type poster struct {
	Sink
	ctx    context.Context
	host   string
	client http.Client
}

func (p *poster) readToken() (string, error) {
	if p.TokenFile == "" {
		return "", nil
	}
	return bearer.ReadToken(p.TokenFile)
}

func (p *poster) Flush() error { return nil }

var postBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 15 * time.Second}

// maxRetryAfter prevents one invalid header from stopping delivery indefinitely.
const maxRetryAfter = time.Hour

func (p *poster) Write(e *Entry) error {
	for attempt, start := 1, time.Now(); ; attempt++ {
		retryAfter, err := p.postEvent(e.Raw)
		if p.ctx.Err() != nil && err != nil {
			return context.Cause(p.ctx)
		}
		if err != nil {
			err = fmt.Errorf("post outcome %s to %s: %w", e.ID, p.host, err)
		}
		p.OnAttempt(err)
		delay := max(postBackoff.Delay(attempt), min(retryAfter, maxRetryAfter))
		rejected := errors.Is(err, backoff.ErrPermanent)
		if err == nil || p.RetryTimeout > 0 && (rejected || time.Since(start)+delay > p.RetryTimeout) {
			return err
		}
		wait.Sleep(p.ctx, delay)
	}
}

// postEvent makes one attempt. Errors omit the URL, the token and the response body, which may echo the token.
func (p *poster) postEvent(event []byte) (retryAfter time.Duration, _ error) {
	token, err := p.readToken()
	if err != nil {
		return 0, err
	}
	request, _ := http.NewRequestWithContext(p.ctx, http.MethodPost, p.URL,
		bytes.NewReader(event)) // NewPoster has validated the URL
	request.Header.Set("Content-Type", "application/cloudevents+json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := p.client.Do(request)
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 64<<10))
	_ = response.Body.Close()

	status := response.StatusCode
	err = fmt.Errorf("status %d %s", status, http.StatusText(status))
	switch {
	case status/100 == 2:
		return 0, nil
	case status/100 == 3:
		err = backoff.Permanent(fmt.Errorf("%w, and redirects are not followed", err))
	case status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		err = backoff.Permanent(err)
	}
	header := response.Header.Get("Retry-After")
	if at, parseErr := http.ParseTime(header); parseErr == nil {
		return time.Until(at), err
	}
	seconds, _ := strconv.ParseUint(header, 10, 31)
	return time.Duration(seconds) * time.Second, err
}
