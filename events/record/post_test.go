package record

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestPosterHonorsRetryAfterAndRejectsRedirects(t *testing.T) {
	var calls []time.Time
	sink := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch calls = append(calls, time.Now()); {
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case len(calls) == 1:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer sink.Close()
	post := func(url, tokenFile string) error {
		w, err := NewPoster(t.Context(),
			Sink{URL: url, TokenFile: tokenFile, RetryTimeout: time.Minute, OnAttempt: func(error) {}})
		if err != nil {
			return err
		}
		return w.Write(&Entry{Raw: []byte("{}")})
	}
	if err := post(sink.URL, ""); err != nil || len(calls) != 2 || calls[1].Sub(calls[0]) < time.Second {
		t.Errorf("%v after the calls %v", err, calls)
	}
	if err := post(sink.URL+"/moved", ""); err == nil || len(calls) != 3 {
		t.Errorf("%v after %d calls", err, len(calls))
	}
	if err := post("http://sink.invalid", "token"); err == nil || !strings.Contains(err.Error(), "https://") {
		t.Error(err)
	}
}
