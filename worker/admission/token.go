package admission

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
)

// trustLevel is what the last segment of a request's path proves about its sender.
type trustLevel int

const (
	// trustNone is the level of a path without a valid token. Any client that can reach the port has it.
	trustNone trustLevel = iota
	// trustFailClosed is the level of a fail-closed webhook's path. The API server shows that path to a requester when
	// a call fails, so it gives the review priority and a separate memory budget, but does not have it recorded.
	trustFailClosed
	// trustAPIServer is the level of a fail-open webhook's path, which the API server never shows to a requester.
	trustAPIServer
)

// pathTokens are the last segments of the registered URL paths.
type pathTokens struct{ secret, failClosed string }

// newPathTokens derives the fail-closed token with a one-way function, so that it does not reveal secret.
func newPathTokens(secret []byte) pathTokens {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("fail-closed"))
	return pathTokens{secret: string(secret), failClosed: hex.EncodeToString(mac.Sum(nil)[:16])}
}

// authenticate returns the trust level of token. An unknown token is not an error, because this replica may not have
// loaded a new one yet.
func (t pathTokens) authenticate(token string) trustLevel {
	switch {
	case subtle.ConstantTimeCompare([]byte(token), []byte(t.secret)) == 1:
		return trustAPIServer
	case subtle.ConstantTimeCompare([]byte(token), []byte(t.failClosed)) == 1:
		return trustFailClosed
	}
	return trustNone
}
